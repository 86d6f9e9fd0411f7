// Crowds of threads with one stack, whose waits lead to no known owner.
#include "base/strings.h"
#include "threads/extend.h"
#include "threads/phrase.h"

enum {
    CROWD = 3
};

static bool waits_for_unknown_lock(const struct triaged_thread *thread)
{
    return thread->class == CLASS_BLOCKED && thread->blocked.wait.kind == WAIT_NONE &&
           !(thread->reading.marks & MARK_WAITS_FOR_RUNTIME_LOCK);
}

// A pool's workers that do this are judged with their pool.
static bool waits_for_task(const struct triaged_thread *thread)
{
    return triaged_waits(thread) && !thread->reading.pool &&
           thread->reading.marks & MARK_WAITS_FOR_TASK;
}

static void observe_group(struct triage *triage, const struct thread_group *group)
{
    struct arena *arena = &triage->arena;
    const struct triaged_thread *first = &triage->threads.items[group->threads.items[0]];
    bool on_lock = waits_for_unknown_lock(first);
    if (group->threads.count < CROWD || !(on_lock || waits_for_task(first)))
        return;
    vec_each (index, &group->threads)
        if (triaged_moved(&triage->threads.items[*index]))
            return;
    struct finding *crowd =
        triage_add_observation(triage, on_lock ? "unknown-owner" : "blocked-on-tasks");
    vec_each (index, &group->threads)
        vec_push(&crowd->threads, *index);
    crowd->summary = arena_printf(
        arena, "%s wait%s %s", phrase_count(arena, group->threads.count, "thread"),
        phrase_place(arena, first),
        on_lock ? "for a lock or a thread's end. The evidence does not say which, or who holds it."
                : "for a task to finish. If those tasks need these threads, or the context that "
                  "they hold, they never will.");
}

// The JVM keeps its locks' owners, and the names of Java's frames, to itself.
static void observe_java_monitors(struct triage *triage)
{
    index_vec threads = {0};
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        size_t top = MIN(thread->reading.first_frame + 1, thread->stack.count);
        bool enters = false;
        for (size_t k = 0; waits_for_unknown_lock(thread) && k < top; k++)
            enters |= string_equal(thread->stack.frames[k].function, "ObjectMonitor::enter");
        if (enters)
            vec_push(&threads, i);
    }
    if (!threads.count)
        return;
    struct finding *observation = triage_add_observation(triage, "unknown-owner");
    observation->threads = threads;
    observation->summary = arena_printf(
        &triage->arena,
        "%s wait%s for a Java monitor. Native stacks do not show its holder; "
        "`jstack -l PID | hindcast why -` does, and finds a deadlock.",
        phrase_count(&triage->arena, threads.count, "thread"), threads.count > 1 ? "" : "s");
}

static void detect(struct triage *triage)
{
    vec_each (group, &triage->groups)
        observe_group(triage, group);
    observe_java_monitors(triage);
}

static const struct finding_detector crowds = {detect};
REGISTER(finding_detectors, crowds);
