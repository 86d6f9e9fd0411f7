// Names a cause only where the recording proves it.
#include <inttypes.h>

#include "base/strings.h"
#include "origin/chain.h"
#include "replay/position_text.h"

// Of glibc's malloc.
enum {
    HEADER = 8,
    GRAIN = 16,
    SMALLEST_BLOCK = 24,
};

void origin_conclude(struct sleuth *sleuth, const char *kind, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    if (sleuth->crossed_gap)
        buffer_puts(&text, " The trail crosses a gap in the recording, in which the same value "
                           "could have been written again unseen.");
    sleuth->origin->kind = kind;
    sleuth->origin->cause = arena_strdup(&sleuth->origin->arena, buffer_text(&text));
}

void judge_block(struct sleuth *sleuth, const struct block *block, const struct origin_step *use,
                 const char *verb, struct span access)
{
    struct origin *origin = sleuth->origin;
    uint64_t end = block->start + block->size;
    if (!block->known || !block->start)
        return;
    if (block->is_freed) {
        if (access.start > end || access.end < block->start)
            return; // the pointer may have been moved along with the block's contents
        bool twice = string_equal(verb, "frees");
        origin_conclude(sleuth, twice ? "double-free" : "use-after-free",
                        "The cause is a %s: %s %s a %" PRIu64
                        "-byte block that was freed by %s, at position %s.",
                        twice ? "double free" : "use after free", sleuth_site(sleuth, use), verb,
                        block->size, sleuth_site(sleuth, &block->release),
                        position_format(block->release.position).text);
        vec_push(&origin->steps, block->release);
    } else if (access.start >= end || access.end <= block->start) {
        bool after = access.start >= end;
        origin_conclude(sleuth, "heap-overflow",
                        "The cause is a heap overflow: %s %s %" PRIu64 " bytes %s of a %" PRIu64
                        "-byte block that was allocated by %s.",
                        sleuth_site(sleuth, use), verb,
                        after ? access.end - end : block->start - access.start,
                        after ? "past the end" : "before the start", block->size,
                        sleuth_site(sleuth, &block->allocation));
    } else {
        return;
    }
    vec_push(&origin->related, block->allocation);
}

// What realloc brings along has been set, and is followed further.
static void judge_unset(struct sleuth *sleuth, const struct block *block,
                        const struct origin_step *use, const struct memory_hop *hop)
{
    if (!block->known || sleuth->origin->kind || string_equal(block->allocator, "realloc") ||
        position_compare(hop->step.position, block->made) >= 0)
        return;
    sleuth->origin->is_unset = true;
    bool is_zeroed = string_equal(block->allocator, "calloc");
    origin_conclude(sleuth,
                    hop->is_null ? "null-pointer"
                    : is_zeroed  ? NULL
                                 : "uninitialised",
                    "The %s was never set: %s reads it at offset %" PRIu64 " of a %" PRIu64
                    "-byte block that was allocated by %s.",
                    hop->is_null ? "null pointer" : "value", sleuth_site(sleuth, use),
                    hop->write.to.at - block->start, block->size,
                    sleuth_site(sleuth, &block->allocation));
    vec_push(&sleuth->origin->steps, block->allocation);
}

// An allocator rounds sizes up, and a program may ask by how much. Reading back what it put there
// is not what went wrong.
static bool may_be_spare_room(const struct block *block, struct span access)
{
    uint64_t room = MAX(ALIGN_UP(block->size + HEADER, GRAIN) - HEADER, SMALLEST_BLOCK);
    return block->known && !block->is_freed && access.end > block->start + block->size &&
           access.end <= block->start + room;
}

struct error *judge_memory_hop(struct sleuth *sleuth, const struct memory_hop *hop)
{
    struct location at = hop->write.to;
    struct span span = {at.at, at.at + at.size};
    struct block written = {0}, read;
    TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
    bool on_heap = !target_module_at(sleuth->target, at.at) && !sleuth_is_stack(sleuth, at.at);
    if (on_heap && (hop->write.kind == HOP_INSTRUCTION || hop->write.kind == HOP_KERNEL)) {
        TRY(sleuth_go(sleuth, hop->step.position, hop->step.thread_id));
        TRY(block_of_access(sleuth, at.at, true, &written));
        if (!may_be_spare_room(&written, span))
            judge_block(sleuth, &written, &hop->step, "writes", span);
    }
    if (on_heap && !sleuth->origin->kind) {
        TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
        struct origin_step use = sleuth_step(sleuth, "reads it");
        TRY(block_of_access(sleuth, at.at, false, &read));
        bool is_spare = may_be_spare_room(&written, span);
        if (is_spare && !(read.known && read.start == written.start))
            judge_block(sleuth, &written, &hop->step, "writes", span);
        else if (!is_spare)
            judge_block(sleuth, &read, &use, "reads", span);
        judge_unset(sleuth, &read, &use, hop);
    }
    return sleuth->origin->cause || hop->write.kind != HOP_INSTRUCTION ? NULL
                                                                       : judge_race(sleuth, hop);
}

struct error *judge_unmapped(struct sleuth *sleuth, uint64_t address)
{
    struct origin_step use = sleuth->origin->steps.items[0];
    struct watch watch = {address, address + 1, ACCESS_WRITE};
    struct whole_hit found;
    TRY(sleuth_go(sleuth, use.position, use.thread_id));
    if (machine_maps(&sleuth->machine, address))
        return NULL;
    TRY(sleuth_find_before(sleuth, &(struct search){.watches = &watch, .watch_count = 1},
                           use.position, &found));
    // The pointer must be older, or it is a stray one that happens to land there.
    if (found.hit.kind != HIT_MAPPED ||
        position_compare(vec_last(&sleuth->origin->steps)->position, found.hit.position) > 0)
        return NULL;
    TRY(sleuth_go(sleuth, found.hit.position, found.hit.thread_id));
    if (!machine_maps(&sleuth->machine, address) || sleuth_allocator(sleuth))
        return NULL;
    struct origin_step step =
        sleuth_step(sleuth, "unmaps %s", sleuth_name_memory(sleuth, address, 0));
    vec_push(&sleuth->origin->steps, step);
    origin_conclude(sleuth, NULL, "The memory there was unmapped by %s, at position %s.",
                    sleuth_site(sleuth, &step), position_format(step.position).text);
    return NULL;
}
