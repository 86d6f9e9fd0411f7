#include "origin/trail.h"

enum {
    LOOP_AFTER = 2 // meetings with the same update
};

// What scales or widens a number makes an index of it.
static bool makes_index(const struct decoded *code, struct location written)
{
    return written.size < 8 || decoded_is(code, ZYDIS_CATEGORY_SHIFT) ||
           decoded_is(code, ZYDIS_CATEGORY_CONVERT) ||
           code->instruction.mnemonic == ZYDIS_MNEMONIC_IMUL ||
           code->instruction.mnemonic == ZYDIS_MNEMONIC_MOVSXD ||
           (code->instruction.mnemonic == ZYDIS_MNEMONIC_LEA &&
            (code->operands[1].mem.base == ZYDIS_REGISTER_NONE || code->operands[1].mem.scale > 1));
}

static void point_at(struct trail *trail, struct location location)
{
    struct sleuth *sleuth = trail->sleuth;
    trail->position = sleuth->timeline->position;
    trail->thread_id = sleuth->thread_id;
    trail->reader_pc = sleuth->machine.cpu.pc;
    trail->location = location;
    trail->location.size = MIN(location.size, sizeof trail->value);
    trail->value = machine_value(&sleuth->machine, trail->location);
}

// Null plus an index looks the same whichever is which, until one sees how each was made.
static struct error *settle_rivalry(struct trail *trail, struct flow *flow)
{
    struct sleuth *sleuth = trail->sleuth;
    if (flow->rival.kind == NOWHERE || flow->from.kind != IN_REGISTER ||
        machine_value(&sleuth->machine, flow->rival))
        return NULL;
    DEFER(trail_deinit) struct trail probe = {.sleuth = sleuth};
    point_at(&probe, flow->from);
    struct position position = probe.position;
    int64_t thread_id = probe.thread_id;
    enum hop_kind kind;
    TRY(trail_find_register_write(&probe, &kind));
    const struct decoded *code = &sleuth->machine.code;
    if (kind == HOP_INSTRUCTION && makes_index(code, decoded_writes(code, probe.location)))
        flow->from = flow->rival;
    return sleuth_go(sleuth, position, thread_id);
}

static struct error *follow(struct trail *trail, struct flow *flow)
{
    bool goes_on = flow->kind == FLOW_COPIED || flow->kind == FLOW_COMPUTED;
    TRY(settle_rivalry(trail, flow));
    point_at(trail, goes_on ? flow->from : (struct location){NOWHERE, 0, 0, 0});
    if (flow->is_offset)
        trail->pursuit = PURSUE_NUMBER;
    return NULL;
}

struct error *trail_start(struct trail *trail, struct sleuth *sleuth, struct flow flow,
                          enum pursuit pursuit)
{
    *trail = (struct trail){.sleuth = sleuth, .pursuit = pursuit};
    return follow(trail, &flow);
}

void trail_deinit(struct trail *trail)
{
    map_deinit(&trail->stores);
    map_deinit(&trail->updates);
    vec_deinit(&trail->passed_over);
    vec_deinit(&trail->copies);
}

// The last write in an earlier interval counts if it left the very value that is there now. The
// stack is used afresh in every gap, and nothing outlasts an exec.
static struct error *find_store_before_gap(struct trail *trail, const struct search *search,
                                           struct whole_hit *found)
{
    struct sleuth *sleuth = trail->sleuth;
    const struct trace_history *history = sleuth->history;
    const struct history_image *image = history_image_at(history, trail->position.sequence);
    const struct history_image *oldest = image;
    while (oldest > history->images.items && oldest->follows_gap)
        oldest--;
    const struct region *region = target_region_at(sleuth->target, trail->location.at);
    if (oldest == image || !region || !(region->flags & REGION_WRITE) ||
        sleuth_is_stack(sleuth, trail->location.at))
        return NULL;
    TRY(timeline_find(sleuth->timeline, search, (struct position){oldest->first, 0},
                      (struct position){image->first, 0}, true, found));
    if (!found->hit.kind)
        return NULL;
    TRY(sleuth_go(sleuth, position_after(found->hit.position), found->hit.thread_id));
    if (found->hit.kind != HIT_MAPPED &&
        machine_value(&sleuth->machine, trail->location) == trail->value)
        sleuth->crossed_gap = true;
    else
        found->hit.kind = HIT_NONE;
    return sleuth_go(sleuth, trail->position, trail->thread_id);
}

static struct error *find_store(struct trail *trail, struct hop *hop)
{
    struct sleuth *sleuth = trail->sleuth;
    struct location at = trail->location;
    struct watch watch = {at.at, at.at + at.size, ACCESS_WRITE};
    struct search search = {&watch, 1, .accept = trail_wants_store, .context = trail};
    struct whole_hit found;
    TRY(sleuth_find_before(sleuth, &search, trail->position, &found));
    TRY(trail_settle_loop(trail, &found));
    if (!found.hit.kind)
        TRY(find_store_before_gap(trail, &search, &found));
    const struct hit *hit = &found.hit;
    if (!hit->kind) {
        hop->kind = HOP_INITIAL;
        return NULL;
    }
    hop->kind = hit->kind == HIT_MAPPED          ? HOP_MAPPED
                : hit->kind == HIT_ACCESS        ? HOP_INSTRUCTION
                : hit->source == WRITE_BY_OTHERS ? HOP_OTHER_PROCESS
                                                 : HOP_KERNEL;
    hop->access = (struct span){hit->address, hit->address + hit->size};
    hop->to.at = MAX(watch.start, hop->access.start);
    hop->to.size = (unsigned)(MIN(watch.end, hop->access.end) - hop->to.at);
    uint64_t shift = 8 * MIN(hop->to.at - hit->value_address, 7);
    uint64_t mask = UINT64_MAX >> (64 - 8 * MAX(MIN(hop->to.size, 8), 1));
    hop->value = hit->value >> shift & mask;
    hop->old_value = hit->old_value >> shift & mask;
    hop->looped = hit->kind == HIT_ACCESS && trail_note_store(trail, hit->pc);
    return sleuth_go(sleuth, hit->position, hit->thread_id);
}

static struct error *find_register_write(struct trail *trail, struct hop *hop)
{
    struct sleuth *sleuth = trail->sleuth;
    const struct decoded *code = &sleuth->machine.code;
    TRY(trail_find_register_write(trail, &hop->kind));
    trail->skips_updates = false;
    if (hop->kind != HOP_INSTRUCTION)
        return NULL;
    hop->to = decoded_writes(code, trail->location);
    struct position position = sleuth->timeline->position;
    TRY(sleuth_go(sleuth, position_after(position), trail->thread_id));
    hop->value = machine_value(&sleuth->machine, hop->to);
    TRY(sleuth_go(sleuth, position, trail->thread_id));
    hop->looped = decoded_updates(code, hop->to) &&
                  ++map_slot(&trail->updates, code->pc)->number >= LOOP_AFTER;
    return NULL;
}

struct error *trail_next(struct trail *trail, struct hop *out)
{
    struct sleuth *sleuth = trail->sleuth;
    TRY(trail_leave_circle(trail));
    *out = (struct hop){.kind = HOP_LOST, .to = trail->location, .value = trail->value};
    if (monotonic_ns() < sleuth->deadline_ns)
        TRY(trail->location.kind == IN_MEMORY ? find_store(trail, out)
                                              : find_register_write(trail, out));
    if (out->kind != HOP_INSTRUCTION) {
        trail->location.kind = NOWHERE;
        return NULL;
    }
    out->flow = machine_flow(&sleuth->machine, out->to, out->value, trail->pursuit);
    TRY(follow(trail, &out->flow));
    if (out->flow.kind == FLOW_COMPUTED) {
        trail->changes++;
        trail->copies.count = 0;
    }
    trail->skips_updates = out->looped && out->flow.kind == FLOW_COMPUTED &&
                           out->to.kind != IN_MEMORY && trail->location.kind == out->to.kind &&
                           trail->location.number == out->to.number;
    return NULL;
}
