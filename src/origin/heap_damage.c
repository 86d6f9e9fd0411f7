// An allocator that gives up has read something of its own that the program overwrote. Going by
// what it read needs no knowledge of its layout.
#include <inttypes.h>

#include "origin/chain.h"

enum {
    MOST_WORDS = 24,
    MOST_HOPS = 12, // within the allocator
};

struct glance {
    struct position position;
    uint64_t address;
};

typedef VEC(struct glance) glance_vec;

static struct error *list_readings(struct sleuth *sleuth, struct position from, struct position to,
                                   glance_vec *out)
{
    struct watch all = {1, (uint64_t)1 << 47, ACCESS_READ};
    struct search search = {.watches = &all, .watch_count = 1};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    TRY(timeline_scan(sleuth->timeline, &search, from, to, &scan));
    for (const struct hit *hit;;) {
        TRY(scan_next(scan, &hit));
        if (!hit)
            return NULL;
        if (hit->kind == HIT_ACCESS && hit->thread_id == sleuth->thread_id &&
            !target_module_at(sleuth->target, hit->address) &&
            !sleuth_is_stack(sleuth, hit->address))
            vec_push(out, (struct glance){hit->position, ALIGN_DOWN(hit->address, 8)});
    }
}

static struct error *judge_reading(struct sleuth *sleuth, struct glance reading, int64_t thread_id)
{
    DEFER(trail_deinit) struct trail trail = {0};
    struct hop hop;
    TRY(sleuth_go(sleuth, reading.position, thread_id));
    TRY(trail_start(&trail, sleuth,
                    (struct flow){FLOW_COPIED, .from = {IN_MEMORY, 0, reading.address, 8}},
                    PURSUE_NUMBER));
    for (int i = 0;; i++) {
        if (i == MOST_HOPS || trail.location.kind == NOWHERE)
            return NULL;
        TRY(trail_next(&trail, &hop));
        if (hop.kind != HOP_INSTRUCTION && hop.kind != HOP_KERNEL)
            return NULL;
        if (!sleuth_allocator(sleuth))
            break;
    }
    if (hop.to.kind != IN_MEMORY)
        return NULL;
    struct origin_step write =
        sleuth_step(sleuth, "overwrites the allocator's own data at 0x%" PRIx64 " with 0x%" PRIx64,
                    hop.to.at, hop.value);
    struct block block;
    TRY(block_of_access(sleuth, hop.to.at, true, &block));
    vec_push(&sleuth->origin->steps, write);
    judge_block(sleuth, &block, &write, "writes",
                (struct span){hop.to.at, hop.to.at + hop.to.size});
    sleuth->origin->steps.count -= !sleuth->origin->kind;
    return NULL;
}

struct error *judge_heap_damage(struct sleuth *sleuth, struct position call, struct position end)
{
    int64_t thread_id = sleuth->thread_id;
    DEFER(vec_deinit) glance_vec readings = {0};
    DEFER(map_deinit) struct map seen = {0};
    TRY(sleuth_go(sleuth, end, thread_id));
    TRY(list_readings(sleuth, call, end, &readings));
    for (size_t i = readings.count; i-- && seen.count < MOST_WORDS && !sleuth->origin->kind;)
        if (!map_slot(&seen, readings.items[i].address)->number++)
            TRY(judge_reading(sleuth, readings.items[i], thread_id));
    return NULL;
}
