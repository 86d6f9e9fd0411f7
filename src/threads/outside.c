#include "threads/outside.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "target/activity.h"
#include "target/awaited.h"
#include "target/proc.h"
#include "threads/extend.h"
#include "threads/phrase.h"

enum {
    TOLD_PER_GROUP = 4,
    TOLD_IN_ALL = 64,
    LONGEST_CHAIN = 5, // of processes
};

static bool has_one_thread(int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_status status;
    return dir >= 0 && proc_read_status(dir, 0, &status) && status.threads == 1;
}

// The kernel does not tell who holds a pipe, and only relatives were looked at.
static void add_cycle(struct triage *triage, const struct triaged_thread *thread, size_t count,
                      uint64_t pipe, bool may_have_left)
{
    struct arena *arena = &triage->arena;
    struct finding *finding = may_have_left ? triage_add_observation(triage, "pipe-cycle")
                                            : triage_add_finding(triage, "deadlock", RANK_DEADLOCK);
    vec_push(&finding->threads, (size_t)(thread - triage->threads.items));
    finding->summary = arena_printf(
        arena,
        "%zu processes wait for each other. Thread %s waits %s. Read a child's output, and close "
        "its input, before or while waiting for it.",
        count, phrase_thread(arena, thread), thread->awaits);
    if (pipe)
        finding->summary = arena_printf(
            arena, "%s %s `ls -l /proc/*/fd` shows it as pipe:[%" PRIu64 "].", finding->summary,
            may_have_left ? "That is a deadlock unless a daemon was given the pipe, as may be here;"
                          : "Only an unrelated process with that pipe could end this;",
            pipe);
}

// Goes on through other processes for as long as each has one thread, and so one thing to wait for.
static void follow(struct triage *triage, struct awaited_reader *reader,
                   struct triaged_thread *thread, uint64_t deadline)
{
    struct sleeper chain[LONGEST_CHAIN] = {
        {triage->target->pid, thread->thread->id, thread->thread->call}};
    struct awaited link;
    struct activity activity;
    // A descriptor's number means the same only for as long as the thread stays in that call.
    if (!chain[0].call.known ||
        !awaited_read(reader, chain[0].pid, chain[0].tid, &chain[0].call, &link) ||
        !activity_settle(chain[0].pid, chain[0].tid, deadline, &activity) ||
        !activity_may_be_in(chain[0].pid, chain[0].tid, &chain[0].call))
        return;
    thread->awaits = link.words;
    bool proved = triage->threads.count == 1, may_have_left = false;
    uint64_t pipe = 0;
    for (size_t count = 1; link.process; count++) {
        int64_t next = link.process;
        proved &= link.only;
        if (proved && link.pipe && !may_have_left) {
            pipe = link.pipe;
            may_have_left = relatives_may_have_passed_on(next);
        }
        if (next == chain[0].pid && proved && activity_all_asleep(chain, count))
            add_cycle(triage, thread, count, pipe, may_have_left);
        for (size_t i = 0; i < count; i++)
            if (chain[i].pid == next)
                return;
        if (count == LONGEST_CHAIN || !has_one_thread(next))
            return;
        chain[count] = (struct sleeper){.pid = next, .tid = next};
        if (!awaited_read(reader, next, next, &chain[count].call, &link))
            return;
        thread->awaits =
            arena_printf(&triage->arena, "%s; that one waits %s", thread->awaits, link.words);
    }
}

void outside_follow(struct triage *triage)
{
    DEFER(awaited_reader_deinit)
    struct awaited_reader reader = {.pid = triage->target->pid, .arena = &triage->arena};
    size_t told = 0;
    uint64_t deadline = monotonic_ns() + SETTLE_LIMIT_NS;
    vec_each (group, &triage->suspects) {
        const index_vec *members = &triage->groups.items[*group].threads;
        for (size_t i = 0; i < members->count && told < TOLD_IN_ALL; i++) {
            struct triaged_thread *thread = &triage->threads.items[members->items[i]];
            if ((i < TOLD_PER_GROUP || thread->owns_awaited_lock) && triaged_waits(thread) &&
                thread->blocked.wait.kind == WAIT_NONE)
                follow(triage, &reader, thread, deadline);
            told += thread->awaits != NULL;
        }
    }
}
