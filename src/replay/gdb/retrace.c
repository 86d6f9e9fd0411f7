#include "replay/gdb/retrace.h"

enum {
    STRETCH = 128, // sequences
    STACK_REACH = 16384,
};

void retrace_deinit(struct retrace *retrace)
{
    vec_deinit(&retrace->steps);
    vec_deinit(&retrace->writes);
}

static const struct retrace_step *present_step(const struct retrace *retrace)
{
    return &retrace->steps.items[retrace->steps.count - retrace->behind];
}

const struct cpu_state *retrace_registers(const struct retrace *retrace)
{
    return retrace->behind ? &present_step(retrace)->cpu : NULL;
}

struct error *retrace_settle(struct retrace *retrace)
{
    struct timeline *timeline = retrace->timeline;
    if (!retrace->behind)
        return NULL;
    timeline->uninterruptible = true;
    struct error *err = timeline_seek(timeline, present_step(retrace)->position);
    timeline->uninterruptible = false;
    TRY(err);
    retrace->end = timeline->position;
    retrace->steps.count -= retrace->behind;
    retrace->behind = 0;
    while (retrace->writes.count &&
           position_compare(vec_last(&retrace->writes)->position, retrace->end) >= 0)
        retrace->writes.count--;
    return NULL;
}

static bool note_hit(const struct hit *hit, void *context)
{
    struct retrace *retrace = context;
    if (hit->kind == HIT_ACCESS) {
        vec_push(&retrace->writes, *hit);
    } else if (hit->kind == HIT_INSTRUCTION && !hit->faults && hit->has_state) {
        struct retrace_step step = {hit->position, hit_state(hit)->cpu};
        step.cpu.pc = hit->pc;
        vec_push(&retrace->steps, step);
    } else { // the kernel has been at work, which cannot be undone here
        retrace->steps.count = retrace->writes.count = 0;
    }
    return true;
}

static struct error *lay(struct retrace *retrace, int64_t thread)
{
    struct timeline *timeline = retrace->timeline;
    const struct trace_history *history = timeline_history(timeline);
    struct position end = timeline->position;
    retrace->thread = thread;
    retrace->end = end;
    retrace->steps.count = retrace->writes.count = 0;
    size_t turns = history_count_to(&history->turns, end.sequence);
    if (!turns || history_thread_at(history, end.sequence)->id != thread)
        return NULL;
    uint64_t first = MAX(history->turns.items[turns - 1].sequence,
                         history_image_at(history, end.sequence)->first);
    first = MAX(first, end.sequence - MIN(end.sequence, STRETCH));
    const struct process_state *state;
    struct cpu_state cpu;
    TRY(timeline_state(timeline, &state));
    TRY(timeline_registers(timeline, state->running, &cpu, NULL));
    uint64_t low = cpu.gpr[RSP] - MIN(cpu.gpr[RSP], STACK_REACH);
    retrace->stack = (struct watch){low, low + (uint64_t)2 * STACK_REACH, ACCESS_WRITE};
    struct search search = {.watches = &retrace->stack,
                            .watch_count = 1,
                            .stepped_thread = thread,
                            .system_calls = true,
                            .with_state = true};
    struct error *err = traveller_search(
        &timeline->traveller, &(struct leg){&search, {first, 0}, end, NULL, note_hit, retrace});
    if (err)
        retrace->steps.count = 0;
    return err;
}

struct error *retrace_step_back(struct retrace *retrace, int64_t thread, bool *stepped)
{
    if (retrace->thread != thread || retrace->behind == retrace->steps.count ||
        position_compare(retrace->end, retrace->timeline->position)) {
        TRY(retrace_settle(retrace));
        TRY(lay(retrace, thread));
    }
    *stepped = retrace->behind < retrace->steps.count;
    retrace->behind += *stepped;
    return NULL;
}

static bool is_constant(struct timeline *timeline, uint64_t address, size_t size)
{
    const struct process_state *state;
    SCOPED(error_free) struct error *err = timeline_state(timeline, &state);
    const struct traced_mapping *mapping = err ? NULL : process_state_mapping(state, address);
    return mapping && size <= mapping->end - address &&
           !(mapping->flags & (MAP_FLAG_WRITE | MAP_FLAG_VOLATILE | MAP_FLAG_SHARED));
}

// A hit has the old value of a small write only.
static bool undo_writes(const struct retrace *retrace, uint64_t address, uint8_t *bytes,
                        size_t size)
{
    if (address < retrace->stack.start || address + size > retrace->stack.end)
        return false;
    for (size_t i = retrace->writes.count; i-- > 0;) {
        const struct hit *write = &retrace->writes.items[i];
        if (position_compare(write->position, present_step(retrace)->position) < 0)
            break;
        uint64_t end = MIN(write->address + write->size, address + size);
        for (uint64_t at = MAX(write->address, address); at < end; at++) {
            if (write->size > write->value_size)
                return false;
            bytes[at - address] = (uint8_t)(write->old_value >> 8 * (at - write->address));
        }
    }
    return true;
}

size_t retrace_read(struct retrace *retrace, uint64_t address, void *out, size_t size)
{
    size_t got = timeline_read(retrace->timeline, address, out, size);
    if (!retrace->behind || is_constant(retrace->timeline, address, size) ||
        (got == size && undo_writes(retrace, address, out, size)))
        return got;
    SCOPED(error_free) struct error *err = retrace_settle(retrace);
    return err ? 0 : timeline_read(retrace->timeline, address, out, size);
}
