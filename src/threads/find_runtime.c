// Trouble in a runtime's own machinery: its finalizer, its collector and its worker pools.
#include <string.h>

#include "base/map.h"
#include "base/strings.h"
#include "threads/extend.h"
#include "threads/phrase.h"

// How many workers make a pool starved, when none is left to take work.
enum {
    STARVED_ON_TASKS = 2, // they wait for work that needs a worker
    STARVED_OTHERWISE = 4,
    CONSUMER_DEPTH = 3, // a task's loop, and the compiler's wrappers around it
};

static bool is_stuck(const struct triaged_thread *thread)
{
    return triaged_waits(thread) && !triaged_moved(thread);
}

static void collect_marked(const struct triage *triage, const struct triaged_thread *beside,
                           unsigned mark, index_vec *out)
{
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        if (thread != beside && thread->thread->process == beside->thread->process &&
            thread->reading.marks & mark && thread->class != CLASS_IDLE && !triaged_moved(thread))
            vec_push(out, i);
    }
}

static void check_finalizer(struct triage *triage, size_t index)
{
    struct arena *arena = &triage->arena;
    const struct triaged_thread *thread = &triage->threads.items[index];
    if (!is_stuck(thread) || thread->reading.marks & (MARK_WAITS_FOR_GC | MARK_SUSPENDS_FOR_GC))
        return;
    struct finding *finding = triage_add_finding(triage, "blocked-finalizer", RANK_EFFECT);
    vec_push(&finding->threads, index);
    collect_marked(triage, thread, MARK_WAITS_FOR_FINALIZER, &finding->behind);
    finding->summary = arena_printf(
        arena,
        "The finalizer, thread %s, %s. Until it returns no other object is finalized, so memory "
        "grows and collections get frequent.",
        phrase_thread(arena, thread), phrase_doing(arena, triage, thread));
}

// False if nobody waits for it.
static bool check_suspension(struct triage *triage, size_t index)
{
    struct arena *arena = &triage->arena;
    const struct triaged_thread *thread = &triage->threads.items[index];
    index_vec waiters = {0};
    collect_marked(triage, thread, MARK_WAITS_FOR_GC, &waiters);
    if (!waiters.count)
        return false;
    struct finding *finding = triage_add_finding(triage, "stalled-gc", RANK_STALL);
    vec_push(&finding->threads, index);
    finding->behind = waiters;
    finding->summary = arena_printf(
        arena,
        "Thread %s is stopping the other threads for a collection, and has %s waiting for that. "
        "Look for a thread that cannot be stopped: one that runs a tight loop, or blocks without "
        "having left managed code.",
        phrase_thread(arena, thread), phrase_count(arena, waiters.count, "thread"));
    return true;
}

static bool check_collection(struct triage *triage, size_t index)
{
    struct arena *arena = &triage->arena;
    const struct triaged_thread *thread = &triage->threads.items[index];
    index_vec waiters = {0};
    collect_marked(triage, thread, MARK_WAITS_FOR_GC, &waiters);
    if (!waiters.count)
        return false;
    struct finding *finding = thread->class == CLASS_BLOCKED && is_stuck(thread)
                                  ? triage_add_finding(triage, "stalled-gc", RANK_STALL)
                                  : triage_add_observation(triage, "collecting");
    vec_push(&finding->threads, index);
    finding->behind = waiters;
    finding->summary =
        arena_printf(arena, "A garbage collection holds up %s. Thread %s carries it out, and %s.",
                     phrase_count(arena, waiters.count, "thread"), phrase_thread(arena, thread),
                     phrase_doing(arena, triage, thread));
    return true;
}

static void detect_collector(struct triage *triage)
{
    DEFER(map_deinit) struct map told = {0}; // processes
    const unsigned marks[] = {MARK_SUSPENDS_FOR_GC, MARK_RUNS_GC};
    for (size_t k = 0; k < COUNT_OF(marks); k++) {
        for (size_t i = 0; i < triage->threads.count; i++) {
            const struct triaged_thread *thread = &triage->threads.items[i];
            if (!(thread->reading.marks & marks[k]) || thread->class == CLASS_IDLE ||
                map_find(&told, thread->thread->process))
                continue;
            if (marks[k] == MARK_SUSPENDS_FOR_GC ? check_suspension(triage, i)
                                                 : check_collection(triage, i))
                map_slot(&told, thread->thread->process);
        }
    }
}

struct pool {
    const char *role;
    index_vec workers;
    size_t on_tasks;
    bool has_capacity; // a worker is idle or gets on with its work
};

static bool only_sleeps(const struct triaged_thread *thread)
{
    for (size_t i = 0; i < MIN(thread->reading.first_frame, thread->stack.count); i++) {
        const char *function = thread->stack.frames[i].function;
        if (function && wildcard_match("*sleep", function, true))
            return true;
    }
    return false;
}

// A pool may exist to run tasks that take from a queue for ever. A request that waits for a pooled
// connection calls the same functions, but from much deeper.
static bool only_consumes(const struct triaged_thread *thread)
{
    static const char *const takes[] = {"*Queue.take", "*Queue.poll", "*Deque.take",
                                        "*.BlockingCollection*Take*"};
    bool taking = false;
    size_t own_frames = 0;
    for (size_t i = 0; i < thread->stack.count; i++) {
        const char *function = thread->stack.frames[i].function;
        for (size_t k = 0; function && !own_frames && k < COUNT_OF(takes); k++)
            taking |= wildcard_match(takes[k], function, false);
        own_frames +=
            i >= thread->reading.first_frame &&
            !(function && (string_starts(function, "java.") || string_starts(function, "System.")));
    }
    return taking && own_frames <= CONSUMER_DEPTH;
}

static void check_pool(struct triage *triage, struct pool *pool)
{
    struct arena *arena = &triage->arena;
    size_t count = pool->workers.count, sleepers = 0;
    vec_each (index, &pool->workers)
        sleepers += only_sleeps(&triage->threads.items[*index]) ||
                    only_consumes(&triage->threads.items[*index]);
    if (pool->has_capacity || sleepers == count ||
        (pool->on_tasks < STARVED_ON_TASKS && count < STARVED_OTHERWISE))
        return;
    const struct triaged_thread *example = &triage->threads.items[pool->workers.items[0]];
    vec_each (index, &pool->workers) {
        const struct triaged_thread *worker = &triage->threads.items[*index];
        if (triage->groups.items[worker->group].threads.count >
            triage->groups.items[example->group].threads.count)
            example = worker;
    }
    struct finding *finding = triage_add_finding(triage, "pool-starvation", RANK_EFFECT);
    finding->threads = pool->workers;
    pool->workers = (index_vec){0};
    finding->summary = arena_printf(
        arena,
        "All %s of the pool (%s) wait inside their work, so new work cannot start. "
        "Thread %s, for one, %s.%s",
        phrase_count(arena, count, "thread"), pool->role, phrase_thread(arena, example),
        phrase_doing(arena, triage, example),
        pool->on_tasks ? " Workers block on tasks, which may need a free worker to finish." : "");
}

// Several executors share a role, and differ in the names that they give: pool-2-thread-7.
static uint64_t executor_of(const struct thread *thread)
{
    const char *name = thread->name ? thread->name : "", *end = strstr(name, "-thread-");
    if (!end)
        end = strstr(name, "-exec-");
    return end ? hash_bytes(name, end - name) : 0;
}

static void detect_pools(struct triage *triage)
{
    DEFER(vec_deinit) VEC(struct pool) pools = {0};
    DEFER(map_deinit) struct map by_role = {0};
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        if (!thread->reading.pool)
            continue;
        uint64_t key[] = {(uintptr_t)thread->reading.pool, thread->thread->process,
                          executor_of(thread->thread)};
        union map_value *slot = map_slot(&by_role, hash_bytes(key, sizeof key));
        if (!slot->number) {
            vec_push(&pools, (struct pool){.role = thread->reading.pool});
            slot->number = pools.count;
        }
        struct pool *pool = &pools.items[slot->number - 1];
        unsigned passing = MARK_WAITS_FOR_GC | MARK_WAITS_FOR_RUNTIME_LOCK;
        vec_push(&pool->workers, i);
        pool->on_tasks += !!(thread->reading.marks & MARK_WAITS_FOR_TASK);
        pool->has_capacity |= !is_stuck(thread) || thread->reading.marks & passing;
    }
    vec_each (pool, &pools) {
        check_pool(triage, pool);
        vec_deinit(&pool->workers);
    }
}

static void detect(struct triage *triage)
{
    for (size_t i = 0; i < triage->threads.count; i++)
        if (triage->threads.items[i].reading.marks & MARK_FINALIZER)
            check_finalizer(triage, i);
    detect_collector(triage);
    detect_pools(triage);
}

static const struct finding_detector runtime = {detect};
REGISTER(finding_detectors, runtime);
