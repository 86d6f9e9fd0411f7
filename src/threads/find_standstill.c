// A process in which no thread can wake another. That needs no owners, so it also shows a deadlock
// on locks that record none: Rust's, Python's, malloc's, or an rwlock's readers.
#include "base/strings.h"
#include "target/activity.h"
#include "threads/extend.h"
#include "threads/futex_call.h"
#include "threads/phrase.h"

// Only a thread of the process can end this wait for a known lock or thread.
static bool waits_for_ever(const struct triaged_thread *thread)
{
    const struct lock_wait *blocked = &thread->blocked;
    return !blocked->wait.timed && !blocked->shared && !triaged_moved(thread) &&
           (blocked->wait.owner != NO_THREAD || blocked->readers);
}

// libstdc++ does not mark these futexes as private, though no other process knows them.
static bool is_in_cxx_wait(const struct triaged_thread *thread)
{
    for (size_t i = 0; i < MIN(thread->reading.first_frame, thread->stack.count); i++)
        if (string_equal(thread->stack.frames[i].function, "__cxa_guard_acquire"))
            return true;
    return thread->reading.marks & MARK_WAITS_FOR_TASK;
}

// Whether any other wait is as endless. A word that has changed is a wake-up on its way.
static bool is_parked(struct target *target, const struct triaged_thread *thread)
{
    struct futex_call call;
    uint32_t word;
    return futex_call_read(target, &thread->thread->call, &call) &&
           (call.private || is_in_cxx_wait(thread)) && !call.timed &&
           futex_call_is_plain_wait(&call) && !triaged_moved(thread) &&
           target_read(target, call.address, &word, sizeof word) && le32toh(word) == call.value;
}

static bool stands_still(struct triage *triage)
{
    struct target *target = triage->target;
    DEFER(vec_deinit) VEC(struct sleeper) sleepers = {0};
    if (!target->all_threads)
        return false;
    vec_each (thread, &triage->threads)
        if (thread->chain.end != CHAIN_FREE || thread->thread->state == THREAD_STOPPED)
            return false;
    vec_each (thread, &triage->threads) {
        bool known = thread->blocked.wait.kind != WAIT_NONE;
        if (!(known ? waits_for_ever(thread) : is_parked(target, thread)))
            return false;
        vec_push(&sleepers,
                 (struct sleeper){target->pid, thread->thread->id, thread->thread->call});
    }
    // Threads are stopped one by one, so two that hand work to and fro can both be caught waiting.
    return !target->runs_on || activity_all_asleep(sleepers.items, sleepers.count);
}

static bool is_locked_out(const struct triaged_thread *thread)
{
    return thread->blocked.wait.kind != WAIT_NONE || thread->reading.top == READING_LOCK;
}

static void detect(struct triage *triage)
{
    if (triage->class_counts[CLASS_IDLE] == triage->threads.count || !stands_still(triage))
        return;
    const struct triaged_thread *first = NULL;
    bool all_locked_out = true;
    vec_each (thread, &triage->threads) {
        all_locked_out &= is_locked_out(thread) || thread->class == CLASS_IDLE;
        if (is_locked_out(thread) && triaged_owner(thread) == NO_THREAD &&
            (!first || thread->owns_awaited_lock))
            first = thread;
    }
    bool is_deadlock = all_locked_out && first;
    struct finding *finding = is_deadlock ? triage_add_finding(triage, "deadlock", RANK_DEADLOCK)
                                          : triage_add_observation(triage, "standstill");
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        if (thread->class != CLASS_IDLE)
            vec_push(thread->blocked.wait.kind == WAIT_JOIN ? &finding->behind : &finding->threads,
                     i);
    }
    struct arena *arena = &triage->arena;
    if (!is_deadlock)
        finding->summary =
            "No thread can wake by itself: each waits, with no time-out, for another thread of "
            "this "
            "process. Unless the program is meant to wait for a signal, that is a deadlock or a "
            "lost wake-up.";
    else
        finding->summary = arena_printf(
            arena, "Every thread %swaits for a lock or for another thread. Thread %s %s. %s",
            triage->class_counts[CLASS_IDLE] ? "that is not idle " : "",
            phrase_thread(arena, first), phrase_doing(arena, triage, first),
            first->blocked.readers
                ? "Whoever took that lock for reading is one of these threads, perhaps the same "
                  "one, or has exited."
                : "That lock does not record its holder, which is one of these threads, perhaps "
                  "the same one, or has exited.");
}

static const struct finding_detector standstill = {detect};
REGISTER(finding_detectors, standstill);
