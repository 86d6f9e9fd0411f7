#include "target/loop.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/map.h"
#include "base/strings.h"
#include "target/activity.h"
#include "target/open.h"

enum {
    LEARNING_LOOKS = 5, // these only collect the values that the loop passes through
    JUDGED_LOOKS = 5,
    STACK_WORDS = 32, // around the stack pointer, where unoptimised code keeps its variables
    TURN_NS = 2 * 1000 * 1000, // of CPU time between two looks
    LIMIT_NS = 2000 * 1000 * 1000,
    POLL_US = 1000,
};

struct probe {
    struct map seen; // values
    uint64_t cpu_ns; // at the last look
    unsigned looks;
    size_t fresh;                 // values found since the first look
    unsigned repeating, counting; // judged looks that found no new value, and one
};

static void collect_values(struct target *target, const struct thread *thread, u64_vec *out)
{
    const struct cpu_info *cpu = cpu_info(target->cpu);
    for (unsigned i = 0; i < cpu->pc; i++) // the flags follow it
        vec_push(out, thread->registers.value[i]);
    for (size_t i = 0; i < thread->register_set_count; i++) {
        const struct register_set *set = &thread->register_sets[i];
        for (size_t at = 0; at + sizeof(uint64_t) <= set->size; at += sizeof(uint64_t))
            memcpy(vec_push(out, 0), (const char *)set->data + at, sizeof(uint64_t));
    }
    uint64_t words[STACK_WORDS], start = thread->registers.value[cpu->sp] - sizeof words / 2;
    size_t size = target_read_some(target, start, words, sizeof words);
    for (size_t i = 0; i < size / sizeof *words; i++)
        vec_push(out, words[i]);
}

static void take_look(struct probe *probe, struct target *target, const struct thread *thread)
{
    DEFER(vec_deinit) u64_vec values = {0};
    collect_values(target, thread, &values);
    // A counter is also around as it was before its last step.
    size_t fresh = 0;
    uint64_t counter = 0;
    vec_each (value, &values) {
        if (!map_find(&probe->seen, *value) && (!fresh || *value - counter + 1 > 2)) {
            counter = *value;
            fresh++;
        }
        map_slot(&probe->seen, *value);
    }
    if (probe->looks)
        probe->fresh += fresh;
    if (++probe->looks > LEARNING_LOOKS) {
        probe->repeating += fresh == 0;
        probe->counting += fresh == 1;
    }
}

static enum thread_loop verdict(const struct probe *probe)
{
    if (probe->looks < LEARNING_LOOKS + JUDGED_LOOKS)
        return LOOP_UNKNOWN;
    // One look may have come upon a part of the loop that the others missed.
    if (probe->repeating >= JUDGED_LOOKS - 1)
        return LOOP_REPEATS;
    // An interpreter shows little of its data at a time, but much on the whole.
    bool narrow = probe->fresh < 2 * (size_t)probe->looks;
    return narrow && probe->repeating + probe->counting >= JUDGED_LOOKS - 1 ? LOOP_COUNTS
                                                                            : LOOP_COMPUTES;
}

// Those that have had a turn since their last look. False if none is left to wait for.
static bool choose_due(int64_t pid, const u64_vec *ids, struct probe *probes, u64_vec *due)
{
    bool any = false;
    for (size_t i = 0; i < ids->count; i++) {
        struct activity now;
        if (verdict(&probes[i]) != LOOP_UNKNOWN ||
            !activity_read(pid, (int64_t)ids->items[i], &now) || !now.runnable)
            continue;
        any = true;
        if (now.cpu_ns - probes[i].cpu_ns >= TURN_NS)
            vec_push(due, ids->items[i]);
    }
    return any;
}

static bool look_at(int64_t pid, const u64_vec *due, const u64_vec *ids, struct probe *probes)
{
    SCOPED(free) char *name = xasprintf("%" PRId64, pid);
    SCOPED(target_destroy) struct target *target = NULL;
    SCOPED(error_free)
    struct error *err = target_open(name, &(struct target_options){.only_threads = due}, &target);
    for (size_t i = 0; !err && i < ids->count; i++) {
        vec_each (thread, &target->threads) {
            struct activity now;
            if (thread->id != (int64_t)ids->items[i] || !thread->register_set_count ||
                !activity_read(pid, thread->id, &now))
                continue;
            take_look(&probes[i], target, thread);
            probes[i].cpu_ns = now.cpu_ns;
        }
    }
    return !err;
}

void loop_probe(int64_t pid, const u64_vec *ids, enum thread_loop *out)
{
    SCOPED(free) struct probe *probes = xcalloc(ids->count + 1, sizeof *probes);
    for (uint64_t began = monotonic_ns(); monotonic_ns() - began < LIMIT_NS; usleep(POLL_US)) {
        DEFER(vec_deinit) u64_vec due = {0};
        if (!choose_due(pid, ids, probes, &due) || (due.count && !look_at(pid, &due, ids, probes)))
            break;
    }
    for (size_t i = 0; i < ids->count; i++) {
        out[i] = verdict(&probes[i]);
        map_deinit(&probes[i].seen);
    }
}
