// Queues for a lock at the head of a chain: convoys, orphaned locks, and locks whose holder is
// not known.
#include <inttypes.h>
#include <string.h>

#include "base/map.h"
#include "base/strings.h"
#include "threads/extend.h"
#include "threads/phrase.h"

// How many waiters make a convoy. The less the evidence shows that they stay, the more it takes.
enum {
    CONVOY_WATCHED = 2,
    CONVOY_BEHIND_SLEEPER = 3,
    CONVOY_BEHIND_RUNNER = 8,
};

struct queue {
    const struct lock_wait *lock;
    index_vec waiters; // for this lock
    index_vec behind;  // for those, in turn
    size_t locked_out; // how many of both wait for a lock, not for a thread's end
    size_t asleep, moved;
};

static const struct triaged_thread *thread_at(const struct triage *triage, size_t index)
{
    return &triage->threads.items[index];
}

// "8 threads wait in read_ledger (bank.c:12) for mutex ledger_lock"
static const char *tell_waiters(struct triage *triage, const struct queue *queue)
{
    struct arena *arena = &triage->arena;
    const struct triaged_thread *first = thread_at(triage, queue->waiters.items[0]);
    const char *lock = phrase_lock(arena, &queue->lock->wait), *place = phrase_place(arena, first);
    if (queue->waiters.count == 1)
        return arena_printf(arena, "Thread %s waits%s for %s", phrase_thread(arena, first), place,
                            lock);
    vec_each (index, &queue->waiters)
        if (thread_at(triage, *index)->group != first->group)
            place = "";
    return arena_printf(arena, "%s wait%s for %s",
                        phrase_count(arena, queue->waiters.count, "thread"), place, lock);
}

static void fill(struct triage *triage, struct finding *finding, const struct queue *queue,
                 const char *explanation)
{
    struct arena *arena = &triage->arena;
    const char *behind = "";
    if (queue->behind.count)
        behind = arena_printf(arena, " Stuck behind this: %s.",
                              phrase_count(arena, queue->behind.count, "more thread"));
    finding->summary =
        arena_printf(arena, "%s%s%s", tell_waiters(triage, queue), explanation, behind);
    vec_each (index, &queue->waiters)
        vec_push(&finding->threads, *index);
    vec_each (index, &queue->behind)
        vec_push(&finding->behind, *index);
}

static bool is_convoy(const struct queue *queue, const struct triaged_thread *root)
{
    if (queue->asleep || queue->moved)
        return queue->asleep > queue->moved && queue->locked_out >= CONVOY_WATCHED;
    bool sleeps = triaged_waits(root) || root->reading.top != READING_NO_WAIT;
    return queue->locked_out >= (sleeps ? CONVOY_BEHIND_SLEEPER : CONVOY_BEHIND_RUNNER);
}

// In a leader-and-followers pool, one worker waits for a client while its like queue for that turn.
static bool waits_for_client_in_turn(const struct triage *triage, const struct queue *queue,
                                     const struct triaged_thread *holder)
{
    const struct stack *held = &holder->stack;
    bool listens = false;
    for (size_t i = 0; i < MIN(holder->reading.first_frame, held->count); i++) {
        const char *function = held->frames[i].function;
        listens |= function && (wildcard_match("*accept*", function, true) ||
                                wildcard_match("*epoll_*wait*", function, false));
    }
    if (!listens || queue->locked_out != queue->waiters.count)
        return false;
    size_t own = first_own_frame(held, holder->reading.first_frame);
    vec_each (index, &queue->waiters) {
        const struct triaged_thread *waiter = thread_at(triage, *index);
        const struct stack *stack = &waiter->stack;
        size_t place = first_own_frame(stack, waiter->reading.first_frame);
        if (own >= held->count || stack->count - place != held->count - own ||
            !held->frames[own].function ||
            !string_equal(stack->frames[place].function, held->frames[own].function))
            return false;
    }
    return true;
}

static void judge_held(struct triage *triage, const struct queue *queue)
{
    struct arena *arena = &triage->arena;
    size_t owner = queue->lock->wait.owner;
    const struct triaged_thread *holder = thread_at(triage, owner);
    const struct triaged_thread *root = thread_at(triage, holder->chain.root);
    if (root->class == CLASS_CRASHED && root->reading.top == READING_NO_WAIT)
        return;
    const char *more = "";
    bool takes_turns = waits_for_client_in_turn(triage, queue, holder);
    if (takes_turns)
        more = " That is how workers take turns to wait for a client.";
    else if (holder->class == CLASS_IDLE)
        more = " It has probably gone back to its pool without unlocking.";
    else if (root != holder)
        more = arena_printf(arena, " At the end of that chain, thread %s %s.",
                            phrase_thread(arena, root), phrase_doing(arena, triage, root));
    struct finding *finding = !takes_turns && is_convoy(queue, root)
                                  ? triage_add_finding(triage, "convoy", RANK_CONVOY)
                                  : triage_add_observation(triage, "contention");
    vec_push(&finding->threads, owner);
    fill(triage, finding, queue,
         arena_printf(arena, ". Its holder, thread %s, %s.%s", phrase_thread(arena, holder),
                      phrase_doing(arena, triage, holder), more));
}

static void judge(struct triage *triage, const struct queue *queue)
{
    struct arena *arena = &triage->arena;
    const struct wait *wait = &queue->lock->wait;
    bool exited = wait->owner == NO_THREAD
                      ? wait->owner_id && triage->target->all_threads && !queue->lock->shared
                      : thread_at(triage, wait->owner)->thread->state == THREAD_EXITED;
    if (exited) {
        fill(triage, triage_add_finding(triage, "orphaned-lock", RANK_ORPHAN), queue,
             arena_printf(arena,
                          ". Its owner, thread %" PRId64 ", has exited without unlocking it (or was"
                          " left behind by a fork), so it will never be released.",
                          wait->owner_id));
    } else if (wait->owner != NO_THREAD) {
        judge_held(triage, queue);
    } else if (wait->owner_id) {
        fill(triage, triage_add_observation(triage, "absent-owner"), queue,
             arena_printf(arena, ". Its owner, thread %s, %s.",
                          phrase_absent_thread(arena, triage, wait->owner_id),
                          queue->lock->shared
                              ? "is not in this process: it is in another that shares the lock, "
                                "or has exited"
                              : "is not in the evidence"));
    } else if (queue->moved > queue->asleep) {
        fill(triage, triage_add_observation(triage, "contention"), queue,
             ", but it changes hands: the waiters make progress.");
    } else if (queue->lock->readers) {
        fill(triage, triage_add_observation(triage, "unknown-owner"), queue,
             arena_printf(arena,
                          ", which is held by %s. The lock does not record its readers, so no "
                          "owner can be named: look for a thread that took it for reading.",
                          phrase_count(arena, queue->lock->readers, "reader")));
    } else if (queue->waiters.count > 1) {
        fill(triage, triage_add_observation(triage, "unknown-owner"), queue,
             ". The evidence does not say who holds it.");
    }
}

static uint64_t queue_key(const struct triaged_thread *waiter)
{
    const struct wait *wait = &waiter->blocked.wait;
    uint64_t key[] = {waiter->thread->process, wait->address, wait->owner, wait->owner_id, 0};
    if (!wait->address)
        key[4] = wait->name ? hash_bytes(wait->name, strlen(wait->name)) : waiter->group;
    return hash_bytes(key, sizeof key);
}

static void detect(struct triage *triage)
{
    DEFER(vec_deinit) VEC(struct queue) queues = {0};
    DEFER(map_deinit) struct map by_lock = {0};
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = thread_at(triage, i);
        if (thread->chain.last_lock == NO_THREAD)
            continue;
        const struct triaged_thread *head = thread_at(triage, thread->chain.last_lock);
        union map_value *slot = map_slot(&by_lock, queue_key(head));
        if (!slot->number) {
            vec_push(&queues, (struct queue){.lock = &head->blocked});
            slot->number = queues.count;
        }
        struct queue *queue = &queues.items[slot->number - 1];
        vec_push(thread == head ? &queue->waiters : &queue->behind, i);
        queue->locked_out += thread->blocked.wait.kind != WAIT_JOIN;
        queue->asleep += thread == head && thread->watch.progress == PROGRESS_ASLEEP;
        queue->moved += thread == head && triaged_moved(thread);
    }
    // The unwatched waiters of a lock that was seen to change hands have a stale owner.
    DEFER(map_deinit) struct map moving = {0};
    vec_each (queue, &queues)
        if (queue->moved > queue->asleep)
            map_slot(&moving, queue->lock->wait.address)->number += queue->moved;
    vec_each (queue, &queues) {
        if (queue->moved || queue->asleep || !map_find(&moving, queue->lock->wait.address))
            judge(triage, queue);
        vec_deinit(&queue->waiters);
        vec_deinit(&queue->behind);
    }
}

static const struct finding_detector lock_queues = {detect};
REGISTER(finding_detectors, lock_queues);
