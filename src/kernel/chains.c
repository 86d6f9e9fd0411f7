#include "kernel/chains.h"

#include "base/map.h"
#include "base/strings.h"
#include "kernel/frames.h"

enum {
    MOST_CHAINS = 4
};

static const double FIRM = 0.95; // a frame less likely than this to be live is doubtful

// A path from a root to `tip`, which is live as far as `live`.
struct choice {
    size_t tip, live;
};

bool function_schedules(const char *name)
{
    static const char *const patterns[] = {"__schedule",
                                           "schedule",
                                           "schedule_idle",
                                           "schedule_timeout*",
                                           "io_schedule*",
                                           "preempt_schedule*",
                                           "schedule_preempt_*",
                                           "schedule_hrtimeout*",
                                           "*cond_resched",
                                           "__switch_to",
                                           NULL};
    return wildcard_match_any(name, patterns);
}

bool function_takes_interrupt(const char *name)
{
    static const char *const patterns[] = {
        "el?_irq", "el??_??_irq*", "el??_??_fiq*", "el?_interrupt", "__irq_svc", "gic_handle_irq",
        NULL};
    return wildcard_match_any(name, patterns);
}

bool function_runs_softirqs(const char *name)
{
    static const char *const patterns[] = {"__do_softirq", "handle_softirqs*", NULL};
    return wildcard_match_any(name, patterns);
}

// The path that holds the most weight not yet `taken`; of equal ones, the longest.
static struct choice choose(const record_vec *records, bool *taken)
{
    SCOPED(free) double *sums = xcalloc(records->count, sizeof *sums);
    SCOPED(free) size_t *depths = xcalloc(records->count, sizeof *depths);
    size_t tip = 0, live = NO_RECORD;
    for (size_t i = 0; i < records->count; i++) {
        size_t parent = records->items[i].parent;
        sums[i] =
            (taken[i] ? 0 : records->items[i].weight) + (parent == NO_RECORD ? 0 : sums[parent]);
        depths[i] = parent == NO_RECORD ? 0 : depths[parent] + 1;
        if (sums[i] > sums[tip] || (sums[i] == sums[tip] && depths[i] > depths[tip]))
            tip = i;
    }
    for (size_t at = tip; at != NO_RECORD; at = records->items[at].parent)
        if (!taken[at] &&
            records->items[at].weight > (live == NO_RECORD ? 0 : records->items[live].weight))
            live = at;
    for (size_t at = live; at != NO_RECORD; at = records->items[at].parent)
        taken[at] = true;
    return (struct choice){tip, live};
}

static struct recovered_chain build(const record_vec *records, const struct record_namer *namer,
                                    const double *liveness, struct choice choice,
                                    struct arena *arena)
{
    const struct record *live = &records->items[choice.live];
    struct recovered_chain chain = {.inside = live->inside, .sp = live->sp, .pc = live->pc};
    DEFER(vec_deinit) frame_vec frames = {0};
    bool stale = true;
    size_t root = choice.tip;
    for (size_t at = choice.tip; at != NO_RECORD; root = at, at = records->items[at].parent) {
        size_t first = frames.count;
        stale &= at != choice.live;
        bool doubtful = !stale && (at == choice.live || liveness[at] < FIRM);
        namer->add_frames(at, &frames, namer->context);
        for (struct frame *frame = frames.items + first; frame < frames.items + frames.count;
             frame++) {
            frame->stale = stale;
            if ((stale || doubtful) && frame->trust == TRUST_FRAME_POINTER)
                frame->trust = TRUST_SCAN;
            chain.doubtful += doubtful;
        }
    }
    chain.stack = frames_keep(arena, &frames, namer->end(root, namer->context));
    return chain;
}

static void mark_words(const record_vec *records, struct choice best, struct stack_word *words,
                       size_t count)
{
    DEFER(map_deinit) struct map roles = {0};
    vec_each (record, records)
        map_slot(&roles, record->address)->number = WORD_OTHER_RECORD;
    enum word_role role = WORD_STALE_RECORD;
    for (size_t at = best.tip; at != NO_RECORD; at = records->items[at].parent) {
        role = at == best.live ? WORD_LIVE_RECORD : role;
        map_slot(&roles, records->items[at].address)->number = role;
    }
    for (size_t i = 0; i < count; i++) {
        const union map_value *found = map_find(&roles, words[i].address);
        words[i].role = found ? (enum word_role)found->number : WORD_PLAIN;
    }
}

static int compare_chains(const void *a, const void *b)
{
    return COMPARE(((const struct recovered_chain *)b)->likelihood,
                   ((const struct recovered_chain *)a)->likelihood);
}

void chains_choose(const record_vec *records, const struct record_namer *namer, struct arena *arena,
                   struct kernel_task *task, struct stack_word *words, size_t word_count)
{
    double total = 0;
    vec_each (record, records)
        total += record->weight;
    if (!(total > 0))
        return;
    // A record is live if the innermost live one is it or lies beneath it.
    SCOPED(free) double *liveness = xcalloc(records->count, sizeof *liveness);
    for (size_t i = records->count; i-- > 0;) {
        liveness[i] += records->items[i].weight / total;
        if (records->items[i].parent != NO_RECORD)
            liveness[records->items[i].parent] += liveness[i];
    }
    SCOPED(free) bool *taken = xcalloc(records->count, sizeof *taken);
    struct recovered_chain *chains = arena_alloc(arena, MOST_CHAINS, sizeof *chains);
    size_t count = 0;
    for (; count < MOST_CHAINS; count++) {
        struct choice choice = choose(records, taken);
        if (choice.live == NO_RECORD)
            break;
        if (!count)
            mark_words(records, choice, words, word_count);
        chains[count] = build(records, namer, liveness, choice, arena);
        chains[count].likelihood = records->items[choice.live].weight / total;
    }
    if (count)
        qsort(chains + 1, count - 1, sizeof *chains, compare_chains);
    task->chains = chains;
    task->chain_count = count;
}
