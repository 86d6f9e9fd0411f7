#include "threads/watch.h"

#include <unistd.h>

#include "base/strings.h"
#include "target/activity.h"
#include "target/loop.h"
#include "target/open.h"
#include "threads/extend.h"

enum {
    MS = 1000 * 1000,
    WATCH_NS = 100 * MS,
    // On a loaded machine the watch goes on until each runnable thread has had a fair turn.
    FAIR_TURN_NS = 40 * MS,
    WATCH_LIMIT_NS = 1500 * MS,
    POLL_US = 5000,
    WATCHED_PER_GROUP = 32,
    LOOP_CALL_DEPTH = 4, // how far below a loop its helper functions are taken to reach
};

struct watched {
    struct triaged_thread *thread;
    struct activity first, last;
    uint64_t began_ns;
    bool gone;
};

typedef VEC(struct watched) watched_vec;

static bool is_suspect(const struct triaged_thread *thread)
{
    if (thread->thread->state == THREAD_RUNNING)
        return true;
    if (thread->class == CLASS_WAITING)
        return thread->reading.pool || thread->reading.marks ||
               thread->thread->state == THREAD_UNINTERRUPTIBLE;
    return thread->class == CLASS_BLOCKED || thread->class == CLASS_RUNNING;
}

// Every owner, since cycles consist of them, and a sample of each group of suspects.
static void choose(struct triage *triage, watched_vec *out)
{
    SCOPED(free) bool *owns = xcalloc(triage->threads.count + 1, sizeof *owns);
    vec_each (thread, &triage->threads)
        if (triaged_owner(thread) != NO_THREAD)
            owns[triaged_owner(thread)] = true;
    vec_each (group, &triage->groups) {
        size_t taken = 0;
        vec_each (index, &group->threads) {
            struct triaged_thread *thread = &triage->threads.items[*index];
            bool ownerless = thread->blocked.wait.owner_id && triaged_owner(thread) == NO_THREAD;
            if (thread->thread->state == THREAD_STOPPED || thread->thread->state == THREAD_EXITED)
                continue;
            if (owns[*index] || ownerless || (is_suspect(thread) && taken++ < WATCHED_PER_GROUP))
                vec_push(out, (struct watched){.thread = thread});
        }
    }
}

static void sample(const struct target *target, struct watched *watched)
{
    if (!activity_read(target->pid, watched->thread->thread->id, &watched->last))
        watched->gone = true;
}

// Our stop woke every sleeper, and the watch must not take that for progress.
static void let_settle(const struct target *target, struct watched *watched, uint64_t deadline)
{
    bool slept = watched->thread->thread->state != THREAD_RUNNING;
    if (!activity_settle(target->pid, watched->thread->thread->id, slept ? deadline : 0,
                         &watched->last))
        watched->gone = true;
}

static bool lacks_turn(const struct watched *watched)
{
    return !watched->gone && watched->last.runnable &&
           watched->last.sleeps == watched->first.sleeps &&
           watched->last.cpu_ns - watched->first.cpu_ns < FAIR_TURN_NS;
}

static bool did_not_run(const struct activity *before, const struct activity *after)
{
    return !before->runnable && !after->runnable && before->sleeps == after->sleeps &&
           before->preemptions == after->preemptions;
}

// Lock words may have been read after the process resumed. An edge stands only if it reads the
// same again while its thread provably sleeps in the same call. A signal handler may wake even a
// deadlocked thread, hence the retries.
static bool wait_stands(struct wait_finder *finder, struct watched *watched, uint64_t deadline)
{
    const struct target *target = finder->triage->target;
    const struct triaged_thread *thread = watched->thread;
    for (int attempt = 0; attempt < 3 && !watched->gone; attempt++) {
        let_settle(target, watched, deadline);
        struct activity before = watched->last;
        bool same_call = activity_may_be_in(target->pid, thread->thread->id, &thread->thread->call);
        struct wait now = wait_finder_resolve(finder, thread).wait;
        sample(target, watched);
        if (did_not_run(&before, &watched->last))
            return same_call && !watched->gone && now.kind == thread->blocked.wait.kind &&
                   now.owner_id == thread->blocked.wait.owner_id;
    }
    return false;
}

static void judge(struct wait_finder *finder, struct watched *watched, uint64_t deadline)
{
    struct triaged_thread *thread = watched->thread;
    const struct activity *first = &watched->first, *last = &watched->last;
    sample(finder->triage->target, watched);
    uint64_t cpu_ns = last->cpu_ns - first->cpu_ns, elapsed = monotonic_ns() - watched->began_ns;
    bool never_slept = first->runnable && last->runnable && first->sleeps == last->sleeps;
    thread->watch = (struct thread_watch){.progress = PROGRESS_MOVED, .cpu_ns = cpu_ns};
    if (!watched->gone && ((never_slept && cpu_ns > RESUMING_CPU_NS) || cpu_ns > elapsed / 10 * 9))
        thread->watch.progress = first->bytes == last->bytes ? PROGRESS_BUSY : PROGRESS_WORKING;
    bool slept = did_not_run(first, last);
    if (!slept && thread->blocked.wait.kind == WAIT_NONE)
        return;
    if (!wait_stands(finder, watched, deadline)) {
        thread->blocked.wait.owner = NO_THREAD;
        thread->blocked.wait.owner_id = 0;
    } else if (slept) {
        thread->watch.progress = PROGRESS_ASLEEP;
    }
}

// A cycle is proved by its edges alone, however briefly they are watched.
static bool needs_time(struct triage *triage, const watched_vec *all)
{
    waits_follow_chains(triage);
    vec_each (watched, all)
        if (watched->thread->chain.end == CHAIN_FREE)
            return true;
    return false;
}

static void watch_live(struct wait_finder *finder)
{
    struct triage *triage = finder->triage;
    DEFER(vec_deinit) watched_vec all = {0};
    choose(triage, &all);
    if (!all.count)
        return;
    uint64_t deadline = monotonic_ns() + WATCH_LIMIT_NS;
    vec_each (watched, &all) {
        let_settle(triage->target, watched, deadline);
        watched->first = watched->last;
        watched->began_ns = monotonic_ns();
    }
    uint64_t began = monotonic_ns();
    if (needs_time(triage, &all))
        usleep(WATCH_NS / 1000);
    vec_each (watched, &all) {
        for (sample(triage->target, watched);
             lacks_turn(watched) && monotonic_ns() - began < WATCH_LIMIT_NS;
             sample(triage->target, watched))
            usleep(POLL_US);
    }
    triage->watched_ns = monotonic_ns() - began;
    deadline = monotonic_ns() + WATCH_LIMIT_NS;
    vec_each (watched, &all)
        judge(finder, watched, deadline);
}

static bool same_function(const struct frame *a, const struct frame *b)
{
    return string_equal(a->module, b->module) && string_equal(a->function, b->function);
}

static size_t count_calls(const struct stack *stack, size_t end)
{
    size_t calls = 0;
    for (size_t i = 0; i < end; i++)
        calls += !stack->frames[i].inlined;
    return calls;
}

// Compares two stacks of a thread from the outside in. A loop shows as a function that both have
// reached by the same calls, with little above it.
static void find_loop(struct triaged_thread *thread, const struct stack *later)
{
    const struct stack *stack = &thread->stack;
    size_t i = stack->count, k = later->count;
    while (i && k && same_function(&stack->frames[i - 1], &later->frames[k - 1])) {
        i--;
        k--;
        if (!stack->frames[i].inlined && stack->frames[i].address != later->frames[k].address)
            break;
    }
    // The loop may lie in a function that was inlined there.
    while (i && k && stack->frames[i - 1].inlined &&
           same_function(&stack->frames[i - 1], &later->frames[k - 1])) {
        i--;
        k--;
    }
    thread->watch.loop_frame = i;
    thread->watch.has_loop_frame = i < stack->count && count_calls(stack, i) <= LOOP_CALL_DEPTH &&
                                   count_calls(later, k) <= LOOP_CALL_DEPTH;
}

static void look_again(struct triage *triage, const struct symbol_options *options)
{
    DEFER(map_deinit) struct map busy = {0};
    DEFER(vec_deinit) u64_vec ids = {0};
    vec_each (thread, &triage->threads) {
        if (thread->watch.progress == PROGRESS_BUSY && thread->class != CLASS_IDLE) {
            map_slot(&busy, thread->thread->id)->pointer = thread;
            vec_push(&ids, (uint64_t)thread->thread->id);
        }
    }
    if (!busy.count)
        return;
    SCOPED(free) enum thread_loop *loops = xcalloc(ids.count, sizeof *loops);
    loop_probe(triage->target->pid, &ids, loops);
    for (size_t i = 0; i < ids.count; i++)
        ((struct triaged_thread *)map_get(&busy, ids.items[i]))->watch.loop = loops[i];

    struct target_options only_busy = {.sysroot = options->sysroot, .only_threads = &ids};
    SCOPED(free) char *name = xasprintf("%lld", (long long)triage->target->pid);
    SCOPED(target_destroy) struct target *target = NULL;
    SCOPED(error_free)
    struct error *err = target_open(name, &only_busy, &target);
    if (err) {
        target_note(triage->target, "no second look at the busy threads: %s", err->message);
        return;
    }
    SCOPED(symbols_destroy) struct symbols *symbols = symbols_create(target, options);
    SCOPED(unwinder_destroy) struct unwinder *unwinder = unwinder_create(target, symbols);
    vec_each (later, &target->threads) {
        struct triaged_thread *thread = map_get(&busy, later->id);
        if (!thread || later->state != THREAD_RUNNING)
            continue;
        struct stack stack = unwind_thread(unwinder, later);
        find_loop(thread, &stack);
    }
}

static void use_samples(struct triage *triage)
{
    uint64_t period = triage->target->sample_ns;
    vec_each (thread, &triage->threads) {
        if (period && thread->class == CLASS_RUNNING &&
            thread->thread->sampled_cpu_ns > (thread->thread->loop ? 0 : period / 2)) {
            thread->watch = (struct thread_watch){PROGRESS_BUSY, thread->thread->sampled_cpu_ns,
                                                  .has_loop_frame = thread->stack.count > 0,
                                                  .loop = thread->thread->loop};
            triage->watched_ns = period;
        }
    }
}

bool watch_threads(struct wait_finder *finder, const struct symbol_options *options)
{
    struct triage *triage = finder->triage;
    if (options && triage->target->paused_ns && triage->target->pid) {
        watch_live(finder);
        look_again(triage, options);
    } else {
        use_samples(triage);
    }
    bool changed = false;
    vec_each (thread, &triage->threads) {
        // A loop that polls without sleeping is caught in its wait most of the time.
        if (thread->watch.progress == PROGRESS_BUSY && thread->thread->state == THREAD_RUNNING &&
            triaged_waits(thread)) {
            thread->class = CLASS_RUNNING;
            changed = true;
        }
    }
    return changed;
}
