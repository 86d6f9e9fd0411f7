// Crowds of threads with one stack, whose waits lead to no known owner.
#include "threads/extend.h"
#include "threads/phrase.h"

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
    if (group->threads.count < CROWD_SIZE || !(on_lock || waits_for_task(first)))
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

static void detect(struct triage *triage)
{
    vec_each (group, &triage->groups)
        observe_group(triage, group);
}

static const struct finding_detector crowds = {detect};
REGISTER(finding_detectors, crowds);
