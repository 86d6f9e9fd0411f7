// The last write to a register. Near ones are found by stepping back. A register can also keep its
// value through long loops and calls, and then breakpoints go on its function's writes to it.
#include <string.h>
#include <sys/syscall.h>

#include "origin/trail.h"

enum {
    STEPPED_TICKS = 200,
    WINDOWS_FOR_RESULT = 4, // after so many without a write, the calls are not what sets it
    LARGEST_FUNCTION = 1 << 20,
    MOST_SITES = 20000,
};

enum {
    MARK_SEEN = 1,
    MARK_WRITES = 2,
    MARK_RETURN = 4,
    MARK_SYSCALL = 8,
    MARK_CALL = 16,
    MARK_ENTRY = 32,
};

struct seeker {
    struct trail *trail;
    struct map marks; // by pc
    bool skips_calls; // they are taken to preserve the register, unless its value shows otherwise
    uint64_t least_sp;
};

static void seeker_deinit(struct seeker *seeker)
{
    map_deinit(&seeker->marks);
}

// A compiler reads any other register after a call only if it knows that the call preserves it.
static bool may_hold_result(struct location location)
{
    return location.kind == IN_VECTOR || location.number == RAX || location.number == RDX;
}

// A hit has only part of the vector registers, and what it lacks cannot be checked.
static bool differs(const struct trail *trail, const struct hit *hit)
{
    struct location location = trail->location;
    const struct hit_state *state = hit_state(hit);
    if (!state || (location.kind == IN_VECTOR &&
                   (location.number >= COUNT_OF(state->xmm) || location.at + location.size > 16)))
        return false;
    const void *whole = location.kind == IN_VECTOR ? (const void *)state->xmm[location.number]
                                                   : &state->cpu.gpr[location.number];
    return memcmp((const char *)whole + location.at, &trail->value, location.size) != 0;
}

static unsigned mark_of(const struct trail *trail, const struct decoded *code)
{
    bool writes = decoded_writes(code, trail->location).kind != NOWHERE &&
                  !(trail->skips_updates && decoded_updates(code, trail->location));
    return MARK_SEEN | (writes ? MARK_WRITES : 0) |
           (decoded_is(code, ZYDIS_CATEGORY_RET) ? MARK_RETURN : 0) |
           (decoded_is(code, ZYDIS_CATEGORY_CALL) ? MARK_CALL : 0) |
           (code->instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL ? MARK_SYSCALL : 0);
}

static bool ends_handler(unsigned mark, const struct hit *hit)
{
    return mark & MARK_SYSCALL && hit->has_state &&
           hit_state(hit)->cpu.gpr[RAX] == SYS_rt_sigreturn;
}

static bool is_notable_step(const struct hit *hit, void *context)
{
    struct seeker *seeker = context;
    const struct trail *trail = seeker->trail;
    uint64_t *mark = &map_slot(&seeker->marks, hit->pc)->number;
    if (!*mark) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        struct decoded code;
        decode(hit->pc, bytes, timeline_peek(trail->sleuth->timeline, hit->pc, bytes, sizeof bytes),
               &code);
        *mark = mark_of(trail, &code);
    }
    return !hit->faults &&
           (*mark & MARK_WRITES || (*mark & MARK_RETURN && seeker->skips_calls) ||
            ends_handler((unsigned)*mark, hit) || (!trail->skips_updates && differs(trail, hit)));
}

static bool is_notable_site(const struct hit *hit, void *context)
{
    const struct seeker *seeker = context;
    const struct trail *trail = seeker->trail;
    const union map_value *mark = map_find(&seeker->marks, hit->pc);
    if (!mark || hit->thread_id != trail->thread_id || hit->sp < seeker->least_sp || hit->faults)
        return false;
    return mark->number & (MARK_WRITES | MARK_ENTRY) || !seeker->skips_calls ||
           (!trail->skips_updates && differs(trail, hit));
}

// Marks the writes, the calls and the entry of the function that the sleuth is in.
static bool mark_function(struct seeker *seeker)
{
    struct sleuth *sleuth = seeker->trail->sleuth;
    uint64_t start, end;
    if (!symbols_function_range(sleuth->symbols, sleuth->machine.cpu.pc, &start, &end) ||
        end - start > LARGEST_FUNCTION)
        return false;
    SCOPED(free) uint8_t *bytes = xmalloc(end - start);
    size_t size = timeline_read(sleuth->timeline, start, bytes, end - start);
    for (size_t at = 0; at < size;) {
        struct decoded code;
        decode(start + at, bytes + at, size - at, &code);
        unsigned mark = mark_of(seeker->trail, &code) | (at ? 0 : MARK_ENTRY);
        if (mark & (MARK_WRITES | MARK_CALL | MARK_ENTRY))
            map_slot(&seeker->marks, code.pc)->number = mark;
        at += MAX(code.instruction.length, 1);
    }
    return seeker->marks.count <= MOST_SITES;
}

// Moves the trail's position back within the function to just after the last thing that may have
// written the register, or to the entry. Leaves it if the value was not the same there.
static struct error *leap(struct trail *trail, bool skips_calls, bool *moved)
{
    struct sleuth *sleuth = trail->sleuth;
    *moved = false;
    TRY(sleuth_go(sleuth, trail->position, trail->thread_id));
    DEFER(seeker_deinit)
    struct seeker seeker = {
        .trail = trail, .skips_calls = skips_calls, .least_sp = sleuth->machine.cpu.gpr[RSP]};
    if (!mark_function(&seeker))
        return NULL;
    DEFER(vec_deinit) VEC(struct watch) sites = {0};
    map_each (site, &seeker.marks)
        vec_push(&sites, (struct watch){site->key, site->key + 1, ACCESS_EXECUTE});
    struct search search = {sites.items, sites.count, .with_state = true, .accept = is_notable_site,
                            .context = &seeker};
    struct whole_hit found;
    TRY(sleuth_find_before(sleuth, &search, trail->position, &found));
    if (!found.hit.kind) // the function was running when the recording began
        found.hit.position = (struct position){
            history_image_at(sleuth->history, trail->position.sequence)->first, 0};
    unsigned mark = found.hit.kind ? (unsigned)map_find(&seeker.marks, found.hit.pc)->number : 0;
    struct position place = found.hit.position;
    if (mark & MARK_CALL && !(mark & MARK_ENTRY && skips_calls)) {
        TRY(sleuth_find_return(sleuth, found.hit.pc + found.hit.size, found.hit.sp, place, &found));
        place = found.hit.kind ? found.hit.position : trail->position;
    } else if (mark & MARK_WRITES) {
        place = position_after(place);
    }
    if (position_compare(place, trail->position) >= 0)
        return NULL;
    TRY(sleuth_go(sleuth, place, trail->thread_id));
    uint64_t value = machine_value(&sleuth->machine, trail->location);
    *moved = (value == trail->value || trail->skips_updates) &&
             position_compare(sleuth->timeline->position, trail->position) < 0;
    if (*moved) {
        trail->position = sleuth->timeline->position;
        trail->value = value;
    }
    return NULL;
}

// A handler leaves the registers as it found them.
static void skip_handler(struct trail *trail, struct position end, uint64_t resumed_pc)
{
    const struct trace_history *history = trail->sleuth->history;
    trail->position = end;
    for (size_t count = history_count_to(&history->signals, end.sequence); count--;) {
        const struct history_signal *signal = &history->signals.items[count];
        if (history->threads.items[signal->thread].id == trail->thread_id &&
            signal->pc == resumed_pc) {
            trail->position = (struct position){signal->sequence + 1, 0};
            return;
        }
    }
}

// A new thread has the registers of the one that made it.
static bool go_to_parent(struct trail *trail)
{
    const struct trace_history *history = trail->sleuth->history;
    uint64_t first = history_image_at(history, trail->position.sequence)->first, created = 0;
    vec_each (thread, &history->threads)
        if (thread->id == trail->thread_id && thread->created <= trail->position.sequence)
            created = thread->created;
    if (created <= first)
        return false;
    trail->position = (struct position){created, 0};
    trail->thread_id = history_thread_at(history, created - 1)->id;
    return true;
}

// Finds the last notable instruction within a short way. Without one, moves the trail back that
// far; *last is then HIT_NONE if the thread has no earlier instruction at all.
static struct error *step_back(struct seeker *seeker, struct whole_hit *last,
                               struct whole_hit *found)
{
    struct trail *trail = seeker->trail;
    struct sleuth *sleuth = trail->sleuth;
    found->hit.kind = HIT_NONE;
    sleuth->thread_id = trail->thread_id;
    TRY(sleuth_previous(sleuth, trail->position, last));
    if (!last->hit.kind)
        return NULL;
    uint64_t sequence = last->hit.position.sequence;
    uint64_t first = history_image_at(sleuth->history, sequence)->first;
    struct position from = {MAX(sequence - MIN(sequence, STEPPED_TICKS), first), 0};
    struct search search = {.stepped_thread = trail->thread_id,
                            .with_state = true,
                            .accept = is_notable_step,
                            .context = seeker};
    TRY(timeline_find(sleuth->timeline, &search, from, trail->position, true, found));
    if (found->hit.kind)
        return NULL;
    search.accept = NULL;
    TRY(timeline_find(sleuth->timeline, &search, from, trail->position, false, last));
    trail->position = last->hit.position;
    return NULL;
}

struct error *trail_find_register_write(struct trail *trail, enum hop_kind *kind)
{
    struct sleuth *sleuth = trail->sleuth;
    DEFER(seeker_deinit)
    struct seeker seeker = {.trail = trail, .skips_calls = !may_hold_result(trail->location)};
    unsigned windows = 0;
    for (bool moved; monotonic_ns() < sleuth->deadline_ns;) {
        struct whole_hit last, found;
        TRY(step_back(&seeker, &last, &found));
        if (!last.hit.kind && go_to_parent(trail))
            continue;
        if (!last.hit.kind) {
            *kind = HOP_INITIAL;
            return NULL;
        }
        unsigned mark =
            found.hit.kind ? (unsigned)map_find(&seeker.marks, found.hit.pc)->number : 0;
        if (!found.hit.kind) {
            seeker.skips_calls |= ++windows == WINDOWS_FOR_RESULT;
            TRY(leap(trail, seeker.skips_calls, &moved));
        } else if (ends_handler(mark, &found.hit)) {
            TRY(sleuth_go(sleuth, position_after(found.hit.position), trail->thread_id));
            skip_handler(trail, found.hit.position, sleuth->machine.cpu.pc);
        } else if (mark & MARK_RETURN && seeker.skips_calls && !differs(trail, &found.hit)) {
            trail->position = position_after(found.hit.position);
            TRY(leap(trail, true, &moved));
            trail->position = moved ? trail->position : found.hit.position;
        } else {
            *kind = mark & MARK_WRITES ? HOP_INSTRUCTION : HOP_KERNEL;
            return sleuth_go(sleuth, found.hit.position, trail->thread_id);
        }
    }
    *kind = HOP_LOST;
    return NULL;
}
