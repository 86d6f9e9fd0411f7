// Cycles of waits, with the threads that are stuck behind them.
#include "base/buffer.h"
#include "threads/extend.h"
#include "threads/phrase.h"

enum {
    LINKS_TOLD = 4
};

static const char *tell_cycle(struct triage *triage, const struct finding *cycle, bool timed)
{
    struct arena *arena = &triage->arena;
    DEFER(buffer_deinit) struct buffer text = {0};
    size_t count = cycle->threads.count;
    if (count == 1)
        buffer_puts(&text, "A thread waits for itself.");
    else
        buffer_printf(&text, "%s wait for each other.", phrase_count(arena, count, "thread"));
    for (size_t i = 0; i < MIN(count, LINKS_TOLD); i++) {
        const struct triaged_thread *thread = &triage->threads.items[cycle->threads.items[i]];
        buffer_printf(&text, " Thread %s %s.", phrase_thread(arena, thread),
                      phrase_doing(arena, triage, thread));
    }
    if (count > LINKS_TOLD)
        buffer_printf(&text, " The cycle closes after %s.",
                      phrase_count(arena, count - LINKS_TOLD, "more thread"));
    if (timed)
        buffer_puts(&text, " A time-out will break the cycle, so this is no deadlock yet.");
    if (cycle->behind.count)
        buffer_printf(&text, " Stuck behind this: %s.",
                      phrase_count(arena, cycle->behind.count, "more thread"));
    return arena_strdup(arena, buffer_text(&text));
}

static void add_cycle(struct triage *triage, size_t root, index_vec behind)
{
    index_vec members = {0};
    bool timed = false;
    size_t at = root;
    do {
        vec_push(&members, at);
        timed |= triage->threads.items[at].blocked.wait.timed;
        at = triaged_owner(&triage->threads.items[at]);
    } while (at != root);
    struct finding *cycle = timed ? triage_add_observation(triage, "timed-cycle")
                                  : triage_add_finding(triage, "deadlock", RANK_DEADLOCK);
    cycle->threads = members;
    cycle->behind = behind;
    cycle->summary = tell_cycle(triage, cycle, timed);
}

// Only a thread of the process can end this wait.
static bool waits_for_ever(const struct triaged_thread *thread)
{
    const struct lock_wait *blocked = &thread->blocked;
    return blocked->wait.kind != WAIT_NONE && !blocked->wait.timed && !blocked->shared &&
           thread->class == CLASS_BLOCKED && !triaged_moved(thread) &&
           (blocked->wait.owner != NO_THREAD || blocked->readers);
}

// An rwlock does not name its readers, which hides a cycle through one. But if no thread at all
// can go on, neither can the readers.
static void detect_standstill(struct triage *triage)
{
    size_t writer = NO_THREAD;
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        if (!waits_for_ever(thread) || thread->chain.end != CHAIN_FREE)
            return;
        if (thread->blocked.readers && (writer == NO_THREAD || thread->owns_awaited_lock))
            writer = i;
    }
    if (writer == NO_THREAD || !triage->target->all_threads)
        return;
    struct arena *arena = &triage->arena;
    const struct triaged_thread *thread = &triage->threads.items[writer];
    struct finding *finding = triage_add_finding(triage, "deadlock", RANK_DEADLOCK);
    for (size_t i = 0; i < triage->threads.count; i++)
        vec_push(triage->threads.items[i].blocked.wait.kind == WAIT_JOIN ? &finding->behind
                                                                         : &finding->threads,
                 i);
    finding->summary = arena_printf(
        arena,
        "Every thread waits for a lock or for another thread. Thread %s %s. Whoever took that "
        "lock for reading is one of these threads, perhaps the same one, or has exited.",
        phrase_thread(arena, thread), phrase_doing(arena, triage, thread));
}

static void detect(struct triage *triage)
{
    const struct triaged_thread *threads = triage->threads.items;
    SCOPED(free) index_vec *behind = xcalloc(triage->threads.count + 1, sizeof *behind);
    for (size_t i = 0; i < triage->threads.count; i++)
        if (threads[i].chain.end == CHAIN_BEHIND_CYCLE)
            vec_push(&behind[threads[i].chain.root], i);
    for (size_t i = 0; i < triage->threads.count; i++)
        if (threads[i].chain.end == CHAIN_IN_CYCLE && threads[i].chain.root == i)
            add_cycle(triage, i, behind[i]);
    detect_standstill(triage);
}

static const struct finding_detector deadlock = {detect};
REGISTER(finding_detectors, deadlock);
