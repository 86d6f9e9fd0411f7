#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/map.h"
#include "locks/tracer_state.h"

enum {
    BATCH = 256,
    SETTLE_US = 1000, // for programs that are running on other CPUs to return
};

int tracer_fd(const struct tracer *tracer)
{
    return ring_buffer__epoll_fd(tracer->ring);
}

void tracer_read_samples(struct tracer *tracer)
{
    // All that is there now, but no more: samples can come faster than we unwind them.
    tracer->ring_allowance = SAMPLE_RING_SIZE;
    ring_buffer__consume(tracer->ring);
}

// A walk by batches, because one from key to key starts again whenever its key is deleted.
struct batches {
    int map;
    bool deletes, begun, ended;
    uint32_t position, count;
};

// Reads `count` entries into arrays of BATCH. Returns false at the end.
static bool next_batch(struct batches *walk, void *keys, void *values)
{
    if (walk->ended)
        return false;
    walk->count = BATCH;
    int result = (walk->deletes ? bpf_map_lookup_and_delete_batch : bpf_map_lookup_batch)(
        walk->map, walk->begun ? &walk->position : NULL, &walk->position, keys, values,
        &walk->count, NULL);
    walk->begun = true;
    walk->ended = result != 0;
    return !result || result == -ENOENT;
}

// The programs fill one map while we empty the other, so that no addition is lost in between.
static void drain_and_swap(struct tracer *tracer)
{
    tracer_read_samples(tracer);
    uint32_t idle = !tracer->control->side;
    struct tally_key keys[BATCH];
    struct tally tallies[BATCH];
    struct batches walk = {.map = tracer->tallies[idle], .deletes = true};
    while (next_batch(&walk, keys, tallies))
        for (uint32_t i = 0; i < walk.count; i++)
            tracer->sink.tally(&keys[i], &tallies[i], tracer->sink.context);
    tracer->control->side = idle;
}

struct listed_wait {
    struct wait_key key;
    struct wait_state state;
};

typedef VEC(struct listed_wait) wait_vec;

static void list_waits(const struct tracer *tracer, wait_vec *out)
{
    struct wait_key keys[BATCH];
    struct wait_state states[BATCH];
    struct batches walk = {.map = tracer->waits};
    while (next_batch(&walk, keys, states))
        for (uint32_t i = 0; i < walk.count; i++)
            vec_push(out, {keys[i], states[i]});
}

// A user wait stays until its thread unlocks, which some never do.
static void forget_old_waits(struct tracer *tracer)
{
    DEFER(vec_deinit) wait_vec waits = {0};
    list_waits(tracer, &waits);
    vec_each (wait, &waits)
        if (!wait->state.active && wait->state.changed + RESUME_WITHIN_NS < tracer->swept_at)
            bpf_map_delete_elem(tracer->waits, &wait->key);
}

// Before their numbers can go to other processes.
static void forget_exited_processes(struct tracer *tracer)
{
    DEFER(vec_deinit) VEC(uint32_t) gone = {0};
    uint32_t pid;
    for (void *from = NULL; !bpf_map_get_next_key(tracer->traced, from, &pid); from = &pid)
        if (kill((pid_t)pid, 0) && errno == ESRCH)
            vec_push(&gone, pid);
    vec_each (key, &gone)
        bpf_map_delete_elem(tracer->traced, key);
}

void tracer_tick(struct tracer *tracer)
{
    drain_and_swap(tracer);
    forget_exited_processes(tracer);
    if (monotonic_ns() - tracer->swept_at > RESUME_WITHIN_NS) {
        tracer->swept_at = monotonic_ns();
        forget_old_waits(tracer);
    }
}

void tracer_flush(struct tracer *tracer)
{
    drain_and_swap(tracer);
    usleep(SETTLE_US);
    drain_and_swap(tracer);
}

static struct tally tally_so_far(const struct wait_state *wait, uint64_t now)
{
    uint64_t ns = now - wait->start;
    struct tally tally = {
        .count = !wait->counted_ns,
        .ns = ns - wait->counted_ns,
        .spin_ns =
            wait->spin_ns + (wait->spinning && now > wait->changed ? now - wait->changed : 0),
        .max_ns = ns,
        .pid = wait->pid,
        .owner = wait->owner,
        .unfinished = 1,
    };
    tally.histogram[histogram_bucket(ns)]++;
    if (wait->counted_ns)
        tally.histogram[histogram_bucket(wait->counted_ns)]--;
    return tally;
}

void tracer_stop(struct tracer *tracer)
{
    tracer->control->running = false;
    usleep(SETTLE_US);
    drain_and_swap(tracer);
    drain_and_swap(tracer);
}

// Nobody has released these yet, so the holder is unknown. `awaited` has the addresses with a
// waiter, because a queue's own count stays too high if an event is lost.
static void list_open_holds(struct tracer *tracer, const struct map *awaited, uint64_t began,
                            uint64_t now)
{
    struct lock_key keys[BATCH];
    struct queue queues[BATCH];
    struct batches walk = {.map = tracer->queues};
    while (next_batch(&walk, keys, queues)) {
        for (uint32_t i = 0; i < walk.count; i++) {
            const struct queue *queue = &queues[i];
            bool waited_for = queue->waiters > 0 && map_find(awaited, keys[i].address);
            uint64_t ns = queue->owed + (waited_for ? now - MIN(now, queue->since) : 0);
            ns = MIN(ns, now - began);
            if (!ns)
                continue;
            struct tally tally = {.count = 1, .ns = ns, .max_ns = ns};
            tally.histogram[histogram_bucket(ns)]++;
            tracer->sink.tally(&(struct tally_key){queue->lock, {.role = ROLE_ACQUIRED}}, &tally,
                               tracer->sink.context);
        }
    }
}

void tracer_list_unfinished(struct tracer *tracer, uint64_t began, uint64_t now)
{
    DEFER(map_deinit) struct map awaited = {0};
    DEFER(vec_deinit) wait_vec waits = {0};
    list_waits(tracer, &waits);
    tracer_read_samples(tracer);
    vec_each (wait, &waits) {
        const struct wait_state *state = &wait->state;
        if (!state->active ||
            state->start + MAX(state->counted_ns, tracer->settings.min_wait_ns) >= now)
            continue;
        struct tally tally = tally_so_far(state, now);
        tracer->sink.tally(&state->key, &tally, tracer->sink.context);
        map_slot(&awaited, lock_queue_address(&state->key.lock));
    }
    list_open_holds(tracer, &awaited, began, now);
}

bool tracer_stack_node(struct tracer *tracer, uint64_t hash, struct stack_node *out)
{
    return !bpf_map_lookup_elem(tracer->stack_nodes, &hash, out);
}

void tracer_teach(struct tracer *tracer, uint64_t hash, struct stack_node node)
{
    if (bpf_map_update_elem(tracer->stack_nodes, &hash, &node, BPF_ANY) != -E2BIG)
        return;
    // Full, probably of processes that are gone. What is still in use will be taught again.
    for (uint64_t key, next, *from = NULL;; key = next, from = &key) {
        bool more = !bpf_map_get_next_key(tracer->stack_nodes, from, &next);
        if (from)
            bpf_map_delete_elem(tracer->stack_nodes, from);
        if (!more)
            break;
    }
}

bool tracer_kernel_stack(struct tracer *tracer, uint64_t hash, struct kernel_stack *out)
{
    return !bpf_map_lookup_elem(tracer->kernel_stacks, &hash, out);
}

const char *tracer_describe_address(struct tracer *tracer, uint64_t address)
{
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &address, .ctx_size_in = sizeof address);
    bool failed = bpf_prog_test_run_opts(bpf_program__fd(tracer->describer), &run) || run.retval;
    return failed ? NULL : (const char *)tracer->control->symbol;
}
