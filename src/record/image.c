// One program's address space: how the translator sees it, and its first state in the trace.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/image_writer.h"
#include "record/living.h"
#include "record/twin.h"
#include "record/vdso.h"
#include "target/proc.h"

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
    image->memory = living_open_memory(recorder->dir, O_RDWR);
    if (image->memory < 0)
        return error_remedy(error_errno("cannot open its memory"),
                            "make the program readable, or record as root");
    image->dirty =
        dirty_create(recorder->dir, recorder->pid, image->memory, recorder->options.ring);
    return mappings_init(&image->mappings, recorder->dir, recorder->pid);
}

void image_destroy(struct image *image)
{
    if (!image)
        return;
    translator_destroy(image->translator);
    home_destroy(image->home);
    dirty_destroy(image->dirty);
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

// .NET keeps its types, methods and compiled code in a file that it maps twice. Without all of
// that, a debugger could name only what the program has happened to look at.
static bool describes_managed_code(const struct region *region)
{
    return region->flags & REGION_READ && region->path &&
           string_starts(region->path, "/memfd:doublemapper");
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
    const struct mapping *data = mappings_labelled(&image->mappings, "[vvar]");
    shared->vdso =
        (struct span){MIN(vdso->start, data ? data->region.start : UINT64_MAX), vdso->end};

    shared->watch_output = recorder->options.stop_on_output != NULL;

    vec_each (mapping, &image->mappings.all) {
        if (!is_volatile(recorder, mapping) || shared->volatile_count == MAX_VOLATILE_RANGES)
            continue;
        shared->volatile_ranges[shared->volatile_count++] = (struct volatile_start){
            mapping->region.start, mapping->region.end, mapping->region.flags & MAP_FLAG_ACCESS,
            .log_whole = describes_managed_code(&mapping->region)};
        mapping->region.flags |= MAP_FLAG_VOLATILE;
    }
}

static void put_mapping(struct recorder *recorder, struct image_writer *out,
                        const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    bool changes = region->flags & MAP_FLAG_VOLATILE;
    uint64_t start = mappings_lowest_extent(&out->image->mappings, mapping), file = 0;
    SCOPED(close) int fd = mapping->inode && !changes ? mapping_open(recorder->dir, mapping) : -1;
    if (fd >= 0)
        file = files_add(&recorder->files, fd, region->path, region->file_offset,
                         region->end - start, true);
    const char *label = region->path && !file ? region->path : "";
    image_put(out, RECORD_MAP,
              FIELDS(start, region->end - start, region->flags, file, region->file_offset), label,
              strlen(label));
    if (!changes && !twin_takes(out->image->twin, mapping))
        image_put_pages(out, mapping, (struct span){region->start, region->end}, file != 0);
}

void image_write(struct recorder *recorder, struct image *image)
{
    struct image_writer out = {.writer = recorder->writer, .image = image, .type = CHUNK_IMAGE};
    out.may_repeat = recorder->intervals && !recorder->options.ring;
    DEFER(buffer_deinit) struct buffer auxv = {0};
    proc_read(recorder->dir, living_thread(recorder->dir), "auxv", &auxv);
    image_put_start(&out, recorder->clock, recorder->pid, auxv.data, auxv.size);
    vec_each (mapping, &image->mappings.all)
        if (!string_equal(mapping->region.path, "[vsyscall]"))
            put_mapping(recorder, &out, mapping);
    image_put_end(&out);
    if (image->twin)
        twin_start(image->twin, &out);
    else
        keyframes_start(recorder, image, out.page_bytes);
}
