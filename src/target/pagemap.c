#include "target/pagemap.h"

#include <unistd.h>

#include "base/file.h"
#include "target/pagemap_scan.h"

#define ENTRY_EXCLUSIVE ((uint64_t)1 << 56)
#define ENTRY_OF_FILE ((uint64_t)1 << 61)
#define ENTRY_SWAPPED ((uint64_t)1 << 62)
#define ENTRY_PRESENT_OR_SWAPPED ((uint64_t)3 << 62)

void ranges_add(range_vec *ranges, uint64_t start, uint64_t end)
{
    if (ranges->count && vec_last(ranges)->end == start)
        vec_last(ranges)->end = end;
    else
        vec_push(ranges, (struct range){start, end});
}

static uint64_t scan_pages(int pagemap, enum page_kind kind, uint64_t start, uint64_t end,
                           range_vec *out)
{
    struct scan_result found[256];
    uint64_t unwanted = kind == PAGES_OWN ? SCAN_OF_FILE : 0;
    while (start < end) {
        struct scan_request request = {.size = sizeof request,
                                       .start = start,
                                       .end = end,
                                       .found = (uintptr_t)found,
                                       .found_limit = COUNT_OF(found),
                                       .inverted = unwanted,
                                       .all_of = unwanted,
                                       .any_of = SCAN_PRESENT_OR_SWAPPED};
        int count = ioctl(pagemap, SCAN_PAGEMAP, &request);
        if (count < 0)
            break;
        for (int i = 0; i < count; i++)
            ranges_add(out, found[i].start, found[i].end);
        start = count ? MAX(request.walk_end, found[count - 1].end) : request.walk_end;
    }
    return start;
}

static bool is_of_kind(uint64_t entry, enum page_kind kind)
{
    if (!(entry & ENTRY_PRESENT_OR_SWAPPED) || (kind != PAGES_TOUCHED && entry & ENTRY_OF_FILE))
        return false;
    return kind != PAGES_UNSHARED || entry & (ENTRY_EXCLUSIVE | ENTRY_SWAPPED);
}

static uint64_t list_pages(int pagemap, enum page_kind kind, uint64_t start, uint64_t end,
                           range_vec *out)
{
    uint64_t entries[4096], page = sysconf(_SC_PAGESIZE);
    while (start < end) {
        size_t count = MIN((end - start) / page, COUNT_OF(entries));
        if (!fd_pread_all(pagemap, entries, count * sizeof *entries,
                          start / page * sizeof *entries))
            break;
        for (size_t i = 0; i < count; i++, start += page)
            if (is_of_kind(entries[i], kind))
                ranges_add(out, start, start + page);
    }
    return start;
}

uint64_t pagemap_find(int pagemap, enum page_kind kind, uint64_t start, uint64_t end,
                      range_vec *out)
{
    if (kind != PAGES_UNSHARED)
        start = scan_pages(pagemap, kind, start, end, out);
    return list_pages(pagemap, kind, start, end, out);
}
