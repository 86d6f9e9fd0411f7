// A ring's keyframes: the mappings as the log has described them, and the pages that have changed.
#include <asm/hwcap2.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "record/image_writer.h"
#include "record/ring.h"
#include "runtime/sys.h"

// These are runtime/record/remap.c's.
bool keyframes_may_watch(const struct filters *filters)
{
    return FILTERS_ALLOW(filters, msync, OWN_MEMORY_HINT, GUEST_PAGE, MS_ASYNC) &&
           FILTERS_ALLOW(filters, mremap, OWN_MEMORY_HINT, GUEST_PAGE, GUEST_PAGE, 0) &&
           FILTERS_ALLOW(filters, madvise, OWN_MEMORY_HINT, GUEST_PAGE, MADV_FREE);
}

// Filters commonly forbid userfaultfd, and some do so by killing the process.
static bool may_use_userfault(const struct filters *filters)
{
    return FILTERS_ALLOW(filters, userfaultfd, DIRTY_USERFAULT_FLAGS) &&
           keyframes_may_watch(filters);
}

void keyframes_prepare(struct recorder *recorder, struct image *image, struct remote_calls *calls)
{
    if (!recorder->options.ring)
        return;
    image->shared->has_fsgsbase = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
    image->shared->keyframe_at = ring_least_interval(recorder->options.max_bytes);
    if (!dirty_kernel_can_help(image->dirty) || !may_use_userfault(&recorder->filters))
        return;
    uint64_t theirs;
    SCOPED(error_free)
    struct error *refused = REMOTE_CALL(calls, &theirs, userfaultfd, DIRTY_USERFAULT_FLAGS);
    if (refused)
        return;
    int ours = (int)SYS(pidfd_getfd, recorder->pidfd, theirs);
    error_free(REMOTE_CALL(calls, NULL, close, theirs));
    if (ours >= 0)
        dirty_use_userfault(image->dirty, ours);
    image->shared->has_userfault = dirty_has_userfault(image->dirty);
}

void keyframes_start(struct recorder *recorder, const struct image *image, uint64_t image_bytes)
{
    if (!recorder->options.ring || recorder->ring_announced)
        return;
    recorder->ring_announced = true;
    uint64_t limit = recorder->options.max_bytes >> 20, base = image_bytes;
    vec_each (file, &recorder->files.by_id)
        base += file->size;
    SCOPED(free)
    char *message = xasprintf(
        "keeping the newest %" PRIu64 " MB in %s" RING_SUFFIX
        ". The base image there needs %" PRIu64
        " MB more at present: it follows the program's memory and mapped files, and changed pages "
        "(found %s) add up to %" PRIu64 " MB or a second copy of that memory",
        limit, recorder->options.path, (base >> 20) + 1,
        dirty_has_userfault(image->dirty) ? "by the kernel" : "by comparing", limit);
    recorder_warn(recorder, "%s", message);
}

static void put_shadows(struct image_writer *out)
{
    const struct record_control *shared = out->image->shared;
    for (uint32_t i = 0; i < MIN(shared->volatile_count, MAX_VOLATILE_RANGES); i++) {
        struct volatile_start range = shared->volatile_ranges[i];
        dirty_scan(out->image->dirty, (struct span){range.start, range.end}, range.shadow,
                   PAGES_OF_ZEROES, &out->pages);
    }
}

// Both lists are sorted, and `real` goes along. The kernel's also has our own memory, and a stack
// only as far as it has grown.
static void put_pages(struct image_writer *out, const struct files *files,
                      const struct traced_mapping *mapping, const struct mapping **real)
{
    const struct mappings *mappings = &out->image->mappings;
    const struct mapping *end = mappings->all.items + mappings->all.count;
    while (*real < end && (*real)->region.end <= mapping->start)
        ++*real;
    for (const struct mapping *at = *real; at < end && at->region.start < mapping->end; at++) {
        struct span part = {MAX(at->region.start, mapping->start),
                            MIN(at->region.end, mapping->end)};
        image_put_pages(out, at, part,
                        files_hold(files, mapping->file,
                                   mapping->offset + (part.start - mapping->start),
                                   part.end - part.start));
    }
}

static void put_keyframe(struct recorder *recorder, const struct process_state *state)
{
    struct image *image = recorder->image;
    struct image_writer out = {.writer = recorder->writer, .image = image, .type = CHUNK_KEYFRAME};
    mappings_refresh(&image->mappings);
    const struct mapping *real = image->mappings.all.items;
    image_put_start(&out, state->clock, state->pid, state->auxv, state->auxv_size);
    vec_each (mapping, &state->mappings) {
        const char *label = mapping->path && !mapping->file ? mapping->path : "";
        image_put(&out, RECORD_MAP,
                  FIELDS(mapping->start, mapping->end - mapping->start, mapping->flags,
                         mapping->file, mapping->offset),
                  label, strlen(label));
        if (!(mapping->flags & MAP_FLAG_VOLATILE))
            put_pages(&out, &recorder->files, mapping, &real);
    }
    put_shadows(&out);
    image_put_end(&out);
}

uint64_t keyframe_write(struct recorder *recorder)
{
    struct image *image = recorder->image;
    struct ring *ring = writer_ring(recorder->writer);
    writer_follow(recorder->writer, NULL, NULL);
    uint64_t distance = (uint64_t)1 << 62;
    if (ring && !writer_failure(recorder->writer)) {
        DEFER(vec_deinit) u64_vec dropped = {0};
        DEFER(process_state_deinit) struct process_state state = {0};
        distance = ring_prepare_keyframe(ring, &state, &dropped);
        vec_each (id, &dropped)
            files_forget(&recorder->files, *id);
        put_keyframe(recorder, &state);
    }
    writer_follow(recorder->writer, image->shared, image->home->memory + HOME_LOG);
    return distance;
}
