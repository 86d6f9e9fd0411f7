// Names a cause only where the recording proves it.
#include <inttypes.h>

#include "base/strings.h"
#include "origin/chain.h"
#include "replay/position_text.h"

enum {
    LONGEST_RACE =
        500000000 // from a check to the write that spoils it, as history_cost_at() counts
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

static bool is_by_thread(const struct hit *hit, void *context)
{
    return hit->kind == HIT_ACCESS && hit->thread_id == *(const int64_t *)context;
}

// A value from another thread is no race by itself. It is one if the reader's last look at it, a
// moment earlier and from a function that is still running, saw another.
static struct error *judge_race(struct sleuth *sleuth, const struct memory_hop *hop)
{
    const struct trace_history *history = sleuth->history;
    const struct origin_step *write = &hop->step;
    struct location at = hop->write.to;
    if (write->thread_id == hop->reader || hop->write.value == hop->write.old_value)
        return NULL;
    TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
    struct origin_step use = sleuth_step(sleuth, "uses it");
    const char *name = sleuth_name_memory(sleuth, at.at, at.size);
    int64_t reader = hop->reader;
    struct watch watch = {at.at, at.at + at.size, ACCESS_READ | ACCESS_WRITE};
    uint64_t cost = history_cost_at(history, write->position.sequence);
    struct position from = {history_sequence_at_cost(history, cost - MIN(cost, LONGEST_RACE)), 0};
    struct whole_hit found;
    TRY(timeline_find(sleuth->timeline,
                      &(struct search){&watch, 1, .accept = is_by_thread, .context = &reader}, from,
                      write->position, true, &found));
    if (!found.hit.kind || found.hit.access & ACCESS_WRITE)
        return NULL;
    TRY(sleuth_go(sleuth, found.hit.position, hop->reader));
    struct origin_step look =
        sleuth_step(sleuth, "reads 0x%" PRIx64 " from %s", found.hit.value, name);
    if (!look.stack.count)
        return NULL;
    const struct frame *looker = &look.stack.frames[look.own_frame];
    bool still_running = false;
    for (size_t i = 0; i < use.stack.count; i++)
        still_running |=
            looker->function && string_equal(use.stack.frames[i].function, looker->function);
    if (!still_running)
        return NULL;
    origin_conclude(sleuth, "race",
                    "The cause is a race: thread %" PRId64 " set %s to 0x%" PRIx64
                    " in %s, after thread %" PRId64
                    " had read it in %s and before that thread read it again in %s.",
                    write->thread_id, name, hop->write.value, sleuth_site(sleuth, write),
                    hop->reader, sleuth_site(sleuth, &look), sleuth_site(sleuth, &use));
    vec_push(&sleuth->origin->related, look);
    return NULL;
}

struct error *judge_memory_hop(struct sleuth *sleuth, const struct memory_hop *hop)
{
    struct location at = hop->write.to;
    struct span span = {at.at, at.at + at.size};
    struct block block;
    TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
    bool on_heap = !target_module_at(sleuth->target, at.at) && !sleuth_is_stack(sleuth, at.at);
    if (on_heap && (hop->write.kind == HOP_INSTRUCTION || hop->write.kind == HOP_KERNEL)) {
        TRY(sleuth_go(sleuth, hop->step.position, hop->step.thread_id));
        TRY(block_of_access(sleuth, at.at, true, &block));
        judge_block(sleuth, &block, &hop->step, "writes", span);
    }
    if (on_heap && !sleuth->origin->kind) {
        TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
        struct origin_step use = sleuth_step(sleuth, "reads it");
        TRY(block_of_access(sleuth, at.at, false, &block));
        judge_block(sleuth, &block, &use, "reads", span);
    }
    return sleuth->origin->kind || hop->write.kind != HOP_INSTRUCTION ? NULL
                                                                      : judge_race(sleuth, hop);
}

// glibc keeps a block's size in the word before it, and the next block's just after it.
struct error *judge_headers(struct sleuth *sleuth, const struct block *block)
{
    uint64_t stride = MAX(ALIGN_UP(block->size + 8, 16), 32);
    const uint64_t headers[] = {block->start - 8, block->start + stride - 8};
    struct position until = sleuth->timeline->position;
    for (size_t i = 0; i < COUNT_OF(headers) && !sleuth->origin->kind; i++) {
        struct watch watch = {headers[i], headers[i] + 8, ACCESS_CHANGE};
        struct whole_hit found;
        struct block written;
        TRY(sleuth_find_before(sleuth, &(struct search){.watches = &watch, .watch_count = 1}, until,
                               &found));
        if (found.hit.kind != HIT_ACCESS && found.hit.kind != HIT_WRITTEN)
            continue;
        uint64_t address = MAX(found.hit.address, watch.start);
        TRY(sleuth_go(sleuth, found.hit.position, found.hit.thread_id));
        struct origin_step write =
            sleuth_step(sleuth, "overwrites the allocator's header at 0x%" PRIx64, watch.start);
        TRY(block_of_access(sleuth, address, true, &written));
        size_t count = sleuth->origin->steps.count;
        vec_push(&sleuth->origin->steps, write);
        judge_block(sleuth, &written, &write, "writes",
                    (struct span){address, MIN(found.hit.address + found.hit.size, watch.end)});
        sleuth->origin->steps.count = sleuth->origin->kind ? sleuth->origin->steps.count : count;
    }
    return NULL;
}
