// One program's address space: how the translator sees it, and its first state in the trace.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/recorder.h"
#include "record/vdso.h"
#include "target/proc.h"

#define PAGE_PRESENT ((uint64_t)1 << 63)
#define PAGE_SWAPPED ((uint64_t)1 << 62)
#define PAGE_OF_FILE ((uint64_t)1 << 61)

enum {
    PAGEMAP_BATCH = 4096,
    CHUNK_SIZE = 1 << 20,
};

static struct image *image_of(struct guest *guest)
{
    return CONTAINER_OF(guest, struct image, guest);
}

static bool mapping_at(struct guest *guest, uint64_t address, struct guest_mapping *out)
{
    const struct mapping *mapping = mappings_at(&image_of(guest)->mappings, address);
    if (mapping)
        *out = (struct guest_mapping){mapping->region.start, mapping->region.end,
                                      mapping->region.flags};
    return mapping != NULL;
}

static size_t read_memory(struct guest *guest, uint64_t address, void *out, size_t size)
{
    ssize_t got = pread(image_of(guest)->memory, out, size, (off_t)address);
    return MAX(got, 0);
}

static bool is_free(struct guest *guest, uint64_t start, uint64_t end)
{
    return mappings_free(&image_of(guest)->mappings, start, end);
}

struct error *image_create(struct recorder *recorder, struct image **out)
{
    struct image *image = *out = xcalloc(1, sizeof *image);
    image->guest = (struct guest){mapping_at, read_memory, is_free};
    image->memory = proc_open_file(recorder->dir, 0, "mem", O_RDWR);
    if (image->memory < 0)
        return error_remedy(error_errno("cannot open its memory"),
                            "make the program readable, or record as root");
    return mappings_init(&image->mappings, recorder->dir, recorder->pid);
}

void image_destroy(struct image *image)
{
    if (!image)
        return;
    translator_destroy(image->translator);
    home_destroy(image->home);
    mappings_deinit(&image->mappings);
    if (image->memory >= 0)
        close(image->memory);
    free(image);
}

static bool is_volatile(const struct recorder *recorder, const struct mapping *mapping)
{
    if (!(mapping->region.flags & REGION_SHARED))
        return false;
    SCOPED(close) int fd = mapping_open(recorder->dir, mapping);
    return fd < 0 || file_is_volatile(fd, mapping->region.path, mapping->region.flags);
}

// `mappings` is as it was before the runtime went in, and stays so until the image is written.
void image_survey(struct recorder *recorder, struct image *image)
{
    struct instrumentation *instrumentation = &image->translator->instrumentation;
    struct record_control *shared = image->shared;
    const struct region *vdso = &mappings_labelled(&image->mappings, "[vdso]")->region;
    size_t size = vdso->end - vdso->start;
    SCOPED(free) void *bytes = xmalloc(size);
    vdso_survey(bytes, read_memory(&image->guest, vdso->start, bytes, size), vdso->start,
                instrumentation);
    map_each (function, &instrumentation->vdso)
        if (function->value.number == SYS_clock_gettime)
            shared->vdso_clock_gettime = function->key;

    vec_each (mapping, &image->mappings.all) {
        if (!is_volatile(recorder, mapping) || shared->volatile_count == MAX_VOLATILE_RANGES)
            continue;
        shared->volatile_ranges[shared->volatile_count++] = (struct volatile_start){
            mapping->region.start, mapping->region.end, mapping->region.flags & MAP_FLAG_ACCESS};
        mapping->region.flags |= MAP_FLAG_VOLATILE;
    }
}

struct image_writer {
    struct recorder *recorder;
    struct image *image;
    int pagemap;
    struct buffer chunk;
    enum chunk_type type;
};

static void flush(struct image_writer *out)
{
    writer_add(out->recorder->writer, out->type, 0, &out->chunk);
    out->type = CHUNK_EVENTS;
}

static void put(struct image_writer *out, enum record_kind kind, size_t count,
                const uint64_t *fields, const void *data, size_t size)
{
    uint8_t head[RECORD_MAX_HEAD];
    buffer_append(&out->chunk, head, record_put_head(head, kind, count, fields, size) - head);
    buffer_append(&out->chunk, data, size);
    if (out->chunk.size >= CHUNK_SIZE)
        flush(out);
}

static void put_pages(struct image_writer *out, uint64_t start, uint64_t end)
{
    static uint8_t bytes[RECORD_MAX_DATA];
    while (start < end) {
        size_t size = read_memory(&out->image->guest, start, bytes, MIN(end - start, sizeof bytes));
        if (size)
            put(out, RECORD_WRITE, FIELDS(start, WRITE_OF_IMAGE), bytes, size);
        start += size ? size : GUEST_PAGE;
    }
}

// Those that were never touched are zero, or as in the file.
static void put_own_pages(struct image_writer *out, uint64_t start, uint64_t end)
{
    uint64_t entries[PAGEMAP_BATCH];
    for (size_t count; start < end; start += count * GUEST_PAGE) {
        count = MIN((end - start) / GUEST_PAGE, PAGEMAP_BATCH);
        if (!fd_pread_all(out->pagemap, entries, count * sizeof *entries,
                          start / GUEST_PAGE * sizeof *entries)) {
            put_pages(out, start, start + count * GUEST_PAGE);
            continue;
        }
        for (size_t first = 0, last; first < count; first = last + 1) {
            for (last = first; last < count && entries[last] & (PAGE_PRESENT | PAGE_SWAPPED) &&
                               !(entries[last] & PAGE_OF_FILE);)
                last++;
            put_pages(out, start + first * GUEST_PAGE, start + last * GUEST_PAGE);
        }
    }
}

static void put_mapping(struct image_writer *out, const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    struct recorder *recorder = out->recorder;
    bool changes = region->flags & MAP_FLAG_VOLATILE;
    uint64_t start = mappings_lowest_extent(&out->image->mappings, mapping), file = 0;
    SCOPED(close) int fd = mapping->inode && !changes ? mapping_open(recorder->dir, mapping) : -1;
    if (fd >= 0)
        file = files_add(&recorder->files, fd, region->path, region->file_offset,
                         region->end - start, true);
    const char *label = region->path && !file ? region->path : "";
    put(out, RECORD_MAP,
        FIELDS(start, region->end - start, region->flags, file, region->file_offset), label,
        strlen(label));
    if (changes || string_starts(label, "[vvar"))
        return;
    if ((mapping->inode && !file) || string_equal(label, "[vdso]"))
        put_pages(out, region->start, region->end);
    else
        put_own_pages(out, region->start, region->end);
}

void image_write(struct recorder *recorder, struct image *image)
{
    SCOPED(close) int pagemap = proc_open_file(recorder->dir, 0, "pagemap", O_RDONLY);
    struct image_writer out = {recorder, image, pagemap, .type = CHUNK_IMAGE};
    DEFER(buffer_deinit) struct buffer auxv = {0};
    proc_read(recorder->dir, 0, "auxv", &auxv);
    put(&out, RECORD_IMAGE, FIELDS(recorder->clock, image->home->address, recorder->pid), auxv.data,
        auxv.size);
    map_each (function, &image->translator->instrumentation.vdso)
        put(&out, RECORD_VDSO, FIELDS(function->key, function->value.number), NULL, 0);
    vec_each (mapping, &image->mappings.all)
        if (!string_equal(mapping->region.path, "[vsyscall]"))
            put_mapping(&out, mapping);
    flush(&out);
}
