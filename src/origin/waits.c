// When the threads of a hang began to wait, and when the locks that they wait for were taken.
#include <inttypes.h>

#include "origin/explain.h"
#include "threads/extend.h"

enum {
    MOST_THREADS = 12
};

static const char *lock_name(struct sleuth *sleuth, const struct wait *wait)
{
    return wait->name
               ? wait->name
               : arena_printf(&sleuth->origin->arena, "the lock at 0x%" PRIx64, wait->address);
}

static struct error *add_wait(struct sleuth *sleuth, const struct triage *triage,
                              const struct triaged_thread *thread)
{
    const struct wait *wait = &thread->blocked.wait;
    struct arena *arena = &sleuth->origin->arena;
    struct whole_hit last;
    sleuth->thread_id = thread->thread->id;
    TRY(sleuth_previous(sleuth, sleuth->home, &last));
    if (!last.hit.kind) // it was waiting when the recording began
        return NULL;
    // Unless a signal has broken its wait, it stands before the system call.
    TRY(sleuth_go(sleuth, last.hit.position, thread->thread->id));
    if (sleuth->machine.code.instruction.mnemonic != ZYDIS_MNEMONIC_SYSCALL)
        TRY(sleuth_go(sleuth, position_after(last.hit.position), thread->thread->id));
    size_t owner = triaged_owner(thread);
    int64_t owner_id =
        owner == NO_THREAD ? wait->owner_id : triage->target->threads.items[owner].id;
    const char *what = wait->kind == WAIT_NONE ? ""
                       : wait->kind == WAIT_JOIN
                           ? arena_printf(arena, " for thread %" PRId64 " to end", owner_id)
                           : arena_printf(arena, " for %s", lock_name(sleuth, wait));
    vec_push(&sleuth->origin->waits, sleuth_step(sleuth, "begins to wait%s", what));
    return NULL;
}

static bool takes_lock(const struct hit *hit, void *context)
{
    return hit->kind == HIT_ACCESS && hit->thread_id == *(const int64_t *)context &&
           !(uint32_t)hit->old_value;
}

static struct error *add_taking(struct sleuth *sleuth, const struct triage *triage,
                                const struct triaged_thread *waiter)
{
    const struct wait *wait = &waiter->blocked.wait;
    int64_t owner_id =
        wait->owner == NO_THREAD ? wait->owner_id : triage->target->threads.items[wait->owner].id;
    struct watch word = {wait->address, wait->address + sizeof(uint32_t), ACCESS_CHANGE};
    struct whole_hit found;
    TRY(sleuth_find_before(sleuth,
                           &(struct search){&word, 1, .accept = takes_lock, .context = &owner_id},
                           sleuth->home, &found));
    if (!found.hit.kind)
        return NULL;
    TRY(sleuth_go(sleuth, found.hit.position, owner_id));
    vec_push(&sleuth->origin->waits, sleuth_step(sleuth, "takes %s", lock_name(sleuth, wait)));
    return NULL;
}

static int compare_steps(const void *a, const void *b)
{
    return position_compare(((const struct origin_step *)a)->position,
                            ((const struct origin_step *)b)->position);
}

struct error *explain_waits(struct sleuth *sleuth, const struct triage *triage)
{
    DEFER(vec_deinit) index_vec suspects = {0};
    vec_each (finding, &triage->findings)
        vec_each (index, &finding->threads)
            vec_push(&suspects, *index);
    vec_each (finding, &triage->findings)
        vec_each (index, &finding->behind)
            vec_push(&suspects, *index);
    // With no finding, a program that was ended while every thread waited is still a hang.
    bool all_wait = !triage->class_counts[CLASS_RUNNING] && !sleuth->history->end.exited;
    for (size_t i = 0; all_wait && i < triage->threads.count; i++)
        vec_push(&suspects, i);

    DEFER(map_deinit) struct map threads = {0};
    DEFER(map_deinit) struct map locks = {0};
    vec_each (index, &suspects) {
        const struct triaged_thread *thread = &triage->threads.items[*index];
        const struct wait *wait = &thread->blocked.wait;
        if (!triaged_waits(thread) || threads.count == MOST_THREADS ||
            map_slot(&threads, *index)->number++)
            continue;
        TRY(add_wait(sleuth, triage, thread));
        if (wait->kind == WAIT_MUTEX && !map_slot(&locks, wait->address)->number++)
            TRY(add_taking(sleuth, triage, thread));
    }
    vec_sort(&sleuth->origin->waits, compare_steps);
    return NULL;
}
