#include "record/dirty.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "record/living.h"
#include "record/page_hashes.h"
#include "record/page_table.h"
#include "target/pagemap.h"
#include "target/pagemap_scan.h"
#include "target/proc.h"

enum {
    FEATURE_ASYNCHRONOUS = 1 << 15 | 1 << 13, // Debian 12's headers are older
    RUN_BATCH = 1024,
    LARGE_RANGE = 1 << 30,
};

struct dirty {
    pid_t pid;
    int memory, pagemap, smaps, userfault;
    bool remembers, can_scan;
    struct page_table hashes, old_hashes;
    struct buffer smaps_text; // of this pass, once needed
    uint8_t bytes[RECORD_MAX_DATA];
};

struct scan {
    struct dirty *dirty;
    int64_t distance;
    enum page_source source;
    struct page_visitor *visitor;
    bool compares;
};

static struct scan_request request_for(struct span range, uint64_t flags)
{
    return (struct scan_request){.size = sizeof(struct scan_request),
                                 .flags = flags,
                                 .start = range.start,
                                 .end = range.end,
                                 .any_of = SCAN_PRESENT_OR_SWAPPED};
}

struct dirty *dirty_create(int dir, pid_t pid, int memory, bool remembers)
{
    struct dirty *dirty = xcalloc(1, sizeof *dirty);
    dirty->pid = pid;
    dirty->memory = memory;
    dirty->pagemap = proc_open_file(dir, living_thread(dir), "pagemap", O_RDONLY);
    dirty->smaps = proc_open_file(dir, living_thread(dir), "smaps", O_RDONLY);
    dirty->userfault = -1;
    dirty->remembers = remembers;
    struct scan_request nothing = request_for((struct span){0}, 0);
    dirty->can_scan = ioctl(dirty->pagemap, SCAN_PAGEMAP, &nothing) >= 0;
    return dirty;
}

void dirty_destroy(struct dirty *dirty)
{
    if (!dirty)
        return;
    close_scoped(&dirty->pagemap);
    close_scoped(&dirty->smaps);
    close_scoped(&dirty->userfault);
    page_table_deinit(&dirty->hashes);
    page_table_deinit(&dirty->old_hashes);
    buffer_deinit(&dirty->smaps_text);
    free(dirty);
}

bool dirty_kernel_can_help(const struct dirty *dirty)
{
    return dirty->can_scan;
}

void dirty_use_userfault(struct dirty *dirty, int fd)
{
    struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_ASYNCHRONOUS};
    if (ioctl(fd, UFFDIO_API, &api) == 0)
        dirty->userfault = fd;
    else
        close_scoped(&fd);
}

void dirty_drop_userfault(struct dirty *dirty)
{
    close_scoped(&dirty->userfault);
    dirty->userfault = -1;
}

bool dirty_has_userfault(const struct dirty *dirty)
{
    return dirty->userfault >= 0;
}

bool dirty_watch(struct dirty *dirty, struct span range)
{
    struct uffdio_register wanted = {.range = {range.start, range.end - range.start},
                                     .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(dirty->userfault, UFFDIO_REGISTER, &wanted) == 0;
}

void dirty_begin_pass(struct dirty *dirty)
{
    page_table_deinit(&dirty->old_hashes);
    dirty->old_hashes = dirty->hashes;
    dirty->hashes = (struct page_table){0};
    buffer_truncate(&dirty->smaps_text, 0);
}

// The quick way cannot read what the program itself may not.
static size_t read_pages(struct dirty *dirty, uint64_t address, size_t size)
{
    ssize_t got = process_vm_readv(dirty->pid, &(struct iovec){dirty->bytes, size}, 1,
                                   &(struct iovec){(void *)address, size}, 1, 0);
    if (got <= 0)
        got = pread(dirty->memory, dirty->bytes, size, (off_t)address);
    return page_down(MAX(got, 0));
}

enum verdict {
    AS_SOURCE,
    CHANGED,
    UNCHANGED,
};

static enum verdict judge(const struct scan *scan, uint64_t address, const uint8_t *page)
{
    if (scan->source == PAGES_OF_ZEROES && !page[0] && !memcmp(page, page + 1, GUEST_PAGE - 1))
        return AS_SOURCE;
    if (!scan->compares)
        return CHANGED;
    uint64_t hash = page_hash(page);
    page_table_set(&scan->dirty->hashes, address, hash);
    return page_table_get(&scan->dirty->old_hashes, address) == hash ? UNCHANGED : CHANGED;
}

static void report(const struct scan *scan, enum verdict verdict, uint64_t address,
                   const uint8_t *bytes, uint64_t size)
{
    if (verdict == CHANGED)
        scan->visitor->changed(scan->visitor, address, bytes, size);
    else if (verdict == UNCHANGED)
        scan->visitor->unchanged(scan->visitor, address, size);
}

static void examine(const struct scan *scan, uint64_t start, uint64_t end)
{
    const uint8_t *bytes = scan->dirty->bytes;
    for (size_t size; start < end; start += size ? size : GUEST_PAGE) {
        size = read_pages(scan->dirty, start, MIN(end - start, RECORD_MAX_DATA));
        uint64_t address = start - scan->distance;
        enum verdict verdict = AS_SOURCE;
        size_t first = 0;
        for (size_t at = 0; at < size; at += GUEST_PAGE) {
            enum verdict next = judge(scan, address + at, bytes + at);
            if (next == verdict)
                continue;
            report(scan, verdict, address + first, bytes + first, at - first);
            verdict = next;
            first = at;
        }
        report(scan, verdict, address + first, bytes + first, size - first);
    }
}

static enum verdict judge_by_hash(const struct scan *scan, uint64_t address, uint64_t hash)
{
    if (hash == HASH_OF_ZEROES && scan->source == PAGES_OF_ZEROES)
        return AS_SOURCE;
    if (hash == HASH_UNREAD || page_table_get(&scan->dirty->old_hashes, address) != hash)
        return CHANGED;
    page_table_set(&scan->dirty->hashes, address, hash);
    return UNCHANGED;
}

static void settle(const struct scan *scan, enum verdict verdict, uint64_t start, uint64_t end)
{
    if (verdict == CHANGED)
        examine(scan, start, end);
    else
        report(scan, verdict, start - scan->distance, NULL, end - start);
}

// Most pages are as they were. The rest are read and hashed again, so that the hash that is kept is
// always that of the bytes that are stored.
static void examine_changed(const struct scan *scan, const range_vec *runs)
{
    SCOPED(free) uint64_t *hashes = page_hashes_read(scan->dirty->pid, runs);
    const uint64_t *hash = hashes;
    vec_each (run, runs) {
        enum verdict verdict = AS_SOURCE;
        uint64_t first = run->start;
        for (uint64_t at = first; at < run->end; at += GUEST_PAGE) {
            enum verdict next = judge_by_hash(scan, at - scan->distance, *hash++);
            if (next == verdict)
                continue;
            settle(scan, verdict, first, at);
            verdict = next;
            first = at;
        }
        settle(scan, verdict, first, run->end);
    }
}

// Only pages that exist are protected: marking the others would cost page tables, and a page that
// is discarded is then simply absent. Returns how far it came.
static uint64_t scan_runs(const struct scan *scan, struct span range, bool trust)
{
    struct scan_result runs[RUN_BATCH];
    while (range.start < range.end) {
        struct scan_request request = request_for(range, SCAN_PROTECTS | SCAN_NEEDS_REGISTRATION);
        request.found = (uint64_t)runs;
        request.found_limit = RUN_BATCH;
        request.inverted = request.all_of = SCAN_ZERO_PAGE;
        request.returned = trust ? SCAN_WRITTEN : 0;
        int count = ioctl(scan->dirty->pagemap, SCAN_PAGEMAP, &request);
        if (count < 0)
            break;
        for (const struct scan_result *run = runs; scan->visitor && run < runs + count; run++) {
            if (trust && !(run->categories & SCAN_WRITTEN))
                report(scan, UNCHANGED, run->start - scan->distance, NULL, run->end - run->start);
            else
                examine(scan, run->start, run->end);
        }
        // Some kernels leave `walk_end` behind the last run.
        range.start = MAX(request.walk_end, count ? runs[count - 1].end : 0);
    }
    return range.start;
}

// Runtimes reserve terabytes, whose entries would take seconds to read.
static bool is_unused(struct dirty *dirty, struct span range)
{
    struct buffer *text = &dirty->smaps_text;
    if (!text->size)
        for (ssize_t got;
             (got = pread(dirty->smaps, dirty->bytes, sizeof dirty->bytes, (off_t)text->size)) > 0;)
            buffer_append(text, dirty->bytes, got);
    bool inside = false;
    for (const char *line = buffer_text(text); *line; line += *line != '\0') {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);
        if (*rest == '-' && inside)
            break;
        if (*rest == '-')
            inside = start <= range.start && range.end <= strtoull(rest + 1, NULL, 16);
        else if (inside && (string_starts(line, "Anonymous:") || string_starts(line, "Swap:")) &&
                 strtoull(strchr(line, ':') + 1, NULL, 10))
            return false;
        line = strchrnul(line, '\n');
    }
    return inside;
}

static void examine_own(const struct scan *scan, struct span range)
{
    struct dirty *dirty = scan->dirty;
    if (!dirty->can_scan && range.end - range.start >= LARGE_RANGE && is_unused(dirty, range))
        return;
    DEFER(vec_deinit) range_vec own = {0};
    uint64_t known = pagemap_find(dirty->pagemap, PAGES_OWN, range.start, range.end, &own);
    if (scan->compares && dirty->old_hashes.blocks.count)
        examine_changed(scan, &own);
    else
        vec_each (run, &own)
            examine(scan, run->start, run->end);
    examine(scan, known, range.end);
}

// A mapping that mremap has moved or merged with is not registered. Its pages may still be marked
// as protected although they are writable, so the marks are cleared.
static uint64_t scan_protected(const struct scan *scan, struct span range)
{
    struct scan_result run;
    struct scan_request probe = request_for(range, SCAN_NEEDS_REGISTRATION);
    probe.found = (uint64_t)&run;
    probe.found_limit = probe.page_limit = 1;
    bool was_registered = ioctl(scan->dirty->pagemap, SCAN_PAGEMAP, &probe) >= 0;
    struct uffdio_writeprotect clear = {.range = {range.start, range.end - range.start}};
    if (!dirty_watch(scan->dirty, range) ||
        (!was_registered && scan->visitor &&
         ioctl(scan->dirty->userfault, UFFDIO_WRITEPROTECT, &clear)))
        return range.start;
    return scan_runs(scan, range, was_registered);
}

// A file's pages are always compared: discarding one leaves a mark that looks like a clean page.
void dirty_scan(struct dirty *dirty, struct span range, int64_t distance, enum page_source source,
                struct page_visitor *visitor)
{
    struct scan scan = {dirty, distance, source, visitor, false};
    range.start += distance;
    range.end += distance;
    if (source == PAGES_OF_ZEROES && dirty->userfault >= 0)
        range.start = scan_protected(&scan, range);
    scan.compares = dirty->remembers;
    if (source == PAGES_UNKNOWN)
        examine(&scan, range.start, range.end);
    else
        examine_own(&scan, range);
}

void dirty_protect(struct dirty *dirty, struct span range)
{
    if (dirty->userfault >= 0)
        scan_protected(&(struct scan){.dirty = dirty}, range);
}

void dirty_adopt(struct dirty *dirty, const struct dirty *of_copy)
{
    DEFER(vec_deinit) page_entry_vec pages = {0};
    page_table_list(&of_copy->hashes, &pages);
    vec_each (page, &pages)
        page_table_set(&dirty->hashes, page->address, page->value);
}
