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
}

static const struct finding_detector deadlock = {detect};
REGISTER(finding_detectors, deadlock);
