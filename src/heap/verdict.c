// From series and suspects to a verdict. It asks in turn: is anything growing steadily; is
// anything in doubt; and if not, what made memory look large.
#include <math.h>

#include "heap/leak.h"

enum {
    LEAST_SAMPLES = 3,
    LEAST_SECONDS = 4,
    // The managed objects that a leak of native memory or descriptors drags along are small.
    DWARFS = 4,
    BYTES_WITH_A_DESCRIPTOR = 16 << 10,
    // A compiler at work takes native memory, and keeps it for the next method.
    BYTES_WITH_A_CODE_BYTE = 24,
    MOST_COMPILER_MB = 32,
    FEW_OBJECTS = 5,
};

static const double kilobyte = 1024, megabyte = 1024 * 1024;

static enum trend_shape shape_of(const struct leak *leak, enum leak_metric metric)
{
    return leak->series[metric].trend.shape;
}

static double growth_of(const struct leak *leak, enum leak_metric metric)
{
    return leak->series[metric].trend.growth;
}

static bool has(const struct leak *leak, enum leak_metric metric)
{
    return leak->series[metric].points.count;
}

static bool is_managed(const struct leak *leak)
{
    return leak->collector || leak->history.samples.count || leak->from_counters;
}

// If so, the next collection may free native memory.
static bool finalizers_wait(const struct history *history)
{
    return history->samples.count && vec_last(&history->samples)->dead_finalizable >
                                         history->samples.items->dead_finalizable + FEW_OBJECTS;
}

// Whether a runtime has done with warming up, as far as the window shows.
static bool is_quiet(const struct leak *leak)
{
    return leak->history.samples.count && !finalizers_wait(&leak->history) &&
           has(leak, METRIC_COMPILED) &&
           series_change(&leak->series[METRIC_COMPILED]) <= 64 * kilobyte &&
           series_change(&leak->series[METRIC_THREADS]) <= 0;
}

// The least growth that is more than noise. A runtime's compiler and thread pool go on taking
// native memory and threads for a while after the load begins.
static double least_growth(const struct leak *leak, enum leak_metric metric)
{
    bool managed = is_managed(leak);
    switch (metric) {
    case METRIC_THREADS:
    case METRIC_STACKS:
        return managed ? 8 : 4;
    case METRIC_DESCRIPTORS:
        return leak->from_counters ? fmax(50, series_last(&leak->series[metric]) / 10) : 5;
    case METRIC_REACHABLE:
    case METRIC_HEAP:
        return fmax(megabyte, series_last(&leak->series[metric]) / 50);
    case METRIC_OUTSIDE:
        return fmax(8 * megabyte, series_last(&leak->series[metric]) / 20);
    default:
        if (metric >= METRIC_MAPPED)
            return (managed ? 8 : 0.5) * megabyte;
        return managed ? 2 * megabyte : 128 * kilobyte;
    }
}

// Steady growth in a quiet runtime needs less to count than a warm-up's would.
static double least_steady_growth(const struct leak *leak, enum leak_metric metric)
{
    bool native = metric == METRIC_USED + NATIVE_MALLOC || metric == METRIC_USED + NATIVE_MAPPINGS;
    return native && is_quiet(leak) ? 384 * kilobyte : least_growth(leak, metric);
}

static void measure(struct leak *leak)
{
    for (enum leak_metric metric = 0; metric < METRIC_COUNT; metric++) {
        struct leak_series *series = &leak->series[metric];
        const point_vec *points = &series->points;
        series->trend = trend_of(points->items, points->count, least_steady_growth(leak, metric));
        if (points->count > leak->samples) {
            leak->samples = points->count;
            leak->span = vec_last(points)->time - points->items[0].time;
        }
    }
    const struct history *history = &leak->history;
    if (history->samples.count) {
        leak->samples = history->samples.count;
        leak->span = vec_last(&history->samples)->time - history->samples.items[0].time;
    }
}

static void give(struct leak *leak, enum leak_cause cause, enum leak_metric metric)
{
    vec_push(&leak->reasons, (struct leak_reason){cause, metric});
}

static void lead_with(struct leak *leak, enum leak_cause cause)
{
    vec_each (reason, &leak->reasons) {
        if (reason->cause != cause)
            continue;
        struct leak_reason first = leak->reasons.items[0];
        leak->reasons.items[0] = *reason;
        *reason = first;
        return;
    }
}

// Touching memory that was mapped before the window is not yet a leak: it has an end.
static bool only_fills(const struct leak *leak, enum native_kind kind)
{
    return series_change(&leak->series[METRIC_MAPPED + kind]) <
           growth_of(leak, METRIC_USED + kind) / 4;
}

// In a runtime whose heap we cannot read, any mapping may be that heap.
static bool may_be_collected(const struct leak *leak, enum native_kind kind)
{
    bool unread = leak->collector && !leak->history.samples.count;
    return kind == NATIVE_RUNTIME ? !leak->history.samples.count
                                  : unread && kind == NATIVE_MAPPINGS;
}

// Whether little of the growth is left once each interval is allowed what its new code explains.
// The compiler takes the memory before it writes the code, so the next interval's counts too. It
// takes it in jumps, so an even pace is not its doing.
static bool comes_of_compiling(const struct leak *leak, enum leak_metric metric)
{
    const point_vec *points = &leak->series[metric].points;
    const point_vec *code = &leak->series[METRIC_COMPILED].points;
    if (!leak->collector || code->count != points->count ||
        trend_steady_growth(points->items, points->count) >=
            least_growth(leak, metric) * (finalizers_wait(&leak->history) ? 4 : 1))
        return false;
    double explained = 0;
    for (size_t i = 1; i < points->count; i++) {
        double compiled = code->items[MIN(i + 1, code->count - 1)].value - code->items[i - 1].value;
        double gain = points->items[i].value - points->items[i - 1].value;
        explained += fmax(0, fmin(gain, compiled * BYTES_WITH_A_CODE_BYTE));
    }
    explained = fmin(explained,
                     fmin(MOST_COMPILER_MB * megabyte,
                          series_change(&leak->series[METRIC_COMPILED]) * BYTES_WITH_A_CODE_BYTE));
    return growth_of(leak, metric) - explained < least_steady_growth(leak, metric);
}

static bool grows_natively(const struct leak *leak, enum leak_metric metric)
{
    return shape_of(leak, metric) == TREND_GROWING && !comes_of_compiling(leak, metric);
}

static void find_native_memory(struct leak *leak, enum native_kind kind, enum leak_cause cause)
{
    if (may_be_collected(leak, kind))
        return;
    bool maps = grows_natively(leak, METRIC_MAPPED + kind);
    bool untouched =
        maps && growth_of(leak, METRIC_MAPPED + kind) > 8 * growth_of(leak, METRIC_USED + kind);
    if (grows_natively(leak, METRIC_USED + kind) && !only_fills(leak, kind) && !untouched)
        give(leak, cause, METRIC_USED + kind);
    else if (maps)
        give(leak, cause, METRIC_MAPPED + kind);
}

// The series of a counter log that best shows what survives collections.
static enum leak_metric survivors(const struct leak *leak)
{
    bool enough = leak->series[METRIC_REACHABLE].points.count >= LEAST_SAMPLES;
    return enough || !has(leak, METRIC_HEAP) ? METRIC_REACHABLE : METRIC_HEAP;
}

// Without a full collection, dead objects in the old generation look like a leak. Where a log has
// no count of them, only a long rise will do.
static bool was_collected(const struct leak *leak)
{
    const double long_enough = 300;
    return isnan(leak->full_collections) ? leak->span >= long_enough : leak->full_collections > 0;
}

static bool is_filling(const struct leak *leak)
{
    return leak->suspects.count && leak->suspects.items->bound;
}

static void find_leaks(struct leak *leak)
{
    if (leak->suspects.count && !is_filling(leak))
        give(leak, CAUSE_OBJECTS, has(leak, METRIC_REACHABLE) ? METRIC_REACHABLE : METRIC_HEAP);
    if (leak->from_counters && shape_of(leak, survivors(leak)) == TREND_GROWING &&
        was_collected(leak))
        give(leak, CAUSE_SURVIVORS, survivors(leak));
    if (shape_of(leak, METRIC_THREADS) == TREND_GROWING)
        give(leak, CAUSE_THREAD_STACKS, METRIC_THREADS);
    else if (shape_of(leak, METRIC_STACKS) == TREND_GROWING)
        give(leak, CAUSE_THREAD_STACKS, METRIC_STACKS);
    find_native_memory(leak, NATIVE_MALLOC, CAUSE_MALLOC);
    find_native_memory(leak, NATIVE_MAPPINGS, CAUSE_MAPPINGS);
    if (shape_of(leak, METRIC_OUTSIDE) == TREND_GROWING &&
        shape_of(leak, METRIC_WORKING_SET) != TREND_FLAT &&
        growth_of(leak, METRIC_OUTSIDE) > growth_of(leak, survivors(leak)) / 2)
        give(leak, CAUSE_OUTSIDE_HEAP, METRIC_OUTSIDE);
    if (shape_of(leak, METRIC_DESCRIPTORS) == TREND_GROWING)
        give(leak, CAUSE_DESCRIPTORS, METRIC_DESCRIPTORS);
}

// Whether `reason` explains the growth better than the one that now leads.
static bool outweighs(const struct leak *leak, const struct leak_reason *reason)
{
    const struct leak_reason *lead = leak->reasons.items;
    const struct suspect *suspect = lead->cause == CAUSE_OBJECTS ? leak->suspects.items : NULL;
    if (reason->cause == CAUSE_THREAD_STACKS && suspect)
        return (suspect->pattern && suspect->pattern->is_thread) ||
               (double)suspect->count_growth < 2 * growth_of(leak, reason->metric);
    // The application's own objects are where the fix goes, whatever they own.
    if ((suspect && suspect->origin == ORIGIN_APPLICATION && !suspect->is_slight) ||
        lead->cause == CAUSE_THREAD_STACKS || reason->cause == CAUSE_THREAD_STACKS)
        return false;
    double bytes = suspect ? (double)suspect->bytes_growth : growth_of(leak, lead->metric);
    if (reason->cause == CAUSE_DESCRIPTORS)
        return growth_of(leak, reason->metric) * BYTES_WITH_A_DESCRIPTOR > bytes;
    return growth_of(leak, reason->metric) > bytes * (suspect ? DWARFS : 1);
}

static enum leak_verdict name_leak(struct leak *leak)
{
    for (size_t i = 1; i < leak->reasons.count; i++)
        if (outweighs(leak, &leak->reasons.items[i]))
            lead_with(leak, leak->reasons.items[i].cause);
    enum leak_cause cause = leak->reasons.items[0].cause;
    if (cause == CAUSE_OBJECTS || cause == CAUSE_SURVIVORS)
        return VERDICT_MANAGED_LEAK;
    return cause == CAUSE_DESCRIPTORS ? VERDICT_HANDLE_LEAK : VERDICT_NATIVE_LEAK;
}

static bool rises(const struct leak *leak, enum leak_metric metric)
{
    return shape_of(leak, metric) >= TREND_UNCLEAR;
}

static void doubt_if_much(struct leak *leak, enum leak_metric metric, double times_the_least)
{
    if (rises(leak, metric) &&
        growth_of(leak, metric) >= times_the_least * least_growth(leak, metric))
        give(leak, CAUSE_UNEVEN, metric);
}

static void find_native_doubts(struct leak *leak)
{
    for (enum native_kind kind = 0; kind < NATIVE_KINDS; kind++) {
        enum leak_metric metric =
            (has(leak, METRIC_USED + kind) ? METRIC_USED : METRIC_MAPPED) + kind;
        if (may_be_collected(leak, kind) && rises(leak, metric))
            give(leak, CAUSE_UNREAD_HEAP, metric);
        else if (kind == NATIVE_RUNTIME || comes_of_compiling(leak, metric))
            continue;
        else if (shape_of(leak, METRIC_USED + kind) == TREND_GROWING)
            give(leak, CAUSE_FILLING, metric);
        else
            doubt_if_much(leak, metric, 4);
    }
    doubt_if_much(leak, METRIC_COMPILED, 4);
    doubt_if_much(leak, METRIC_THREADS, 2);
    doubt_if_much(leak, METRIC_DESCRIPTORS, 2);
    doubt_if_much(leak, METRIC_OUTSIDE, 2);
}

static void find_counter_doubts(struct leak *leak)
{
    enum leak_metric metric = survivors(leak);
    bool collected = was_collected(leak);
    if (rises(leak, metric))
        give(leak, collected ? CAUSE_UNEVEN : CAUSE_NO_COLLECTION, metric);
    else if (!has(leak, metric) && shape_of(leak, METRIC_WORKING_SET) != TREND_FLAT)
        give(leak, CAUSE_UNREAD_HEAP, METRIC_WORKING_SET);
    else if (metric == METRIC_REACHABLE && shape_of(leak, METRIC_HEAP) == TREND_GROWING)
        give(leak, CAUSE_NO_COLLECTION, METRIC_HEAP);
}

// A cache that got full late in the window has shown that it evicts. Lesser suspects are its parts.
static bool settle_full_cache(struct leak *leak)
{
    const struct suspect *worst = leak->suspects.items;
    vec_each (suspect, &leak->suspects)
        if (!suspect->is_full &&
            (suspect == worst || suspect->bytes_growth > worst->bytes_growth / 4))
            return false;
    leak->settled = leak->suspects;
    leak->suspects = (suspect_vec){0};
    return leak->settled.count;
}

static void find_doubts(struct leak *leak, const struct dialect *dialect)
{
    enum leak_metric managed = has(leak, METRIC_REACHABLE) ? METRIC_REACHABLE : METRIC_HEAP;
    if (leak->history.samples.count && !leak->suspects.count)
        suspects_find(&leak->history, dialect, TREND_UNCLEAR, &leak->arena, &leak->suspects);
    bool settled = settle_full_cache(leak);
    if (leak->from_counters)
        find_counter_doubts(leak);
    else if (leak->suspects.count)
        give(leak, is_filling(leak) ? CAUSE_FILLING : CAUSE_UNEVEN, managed);
    else if (!settled)
        doubt_if_much(leak, managed, 4);
    find_native_doubts(leak);
}

static bool ever_falls(const struct leak_series *series, double by)
{
    for (size_t i = 1; i < series->points.count; i++)
        if (series->points.items[i].value < series->points.items[i - 1].value - by)
            return true;
    return false;
}

static void explain_managed(struct leak *leak, const struct dialect *dialect)
{
    const struct history *history = &leak->history;
    const struct heap_sample *last = vec_last(&history->samples);
    if (!leak->settled.count)
        suspects_find(history, dialect, TREND_LEVELLED, &leak->arena, &leak->settled);
    if (leak->settled.count)
        give(leak, CAUSE_LEVELLED, has(leak, METRIC_REACHABLE) ? METRIC_REACHABLE : METRIC_HEAP);
    uint64_t gaps = last->large_free || last->large ? last->large_free : last->free;
    if ((double)gaps >= 4 * megabyte && gaps >= (last->all.bytes + last->free) / 4)
        give(leak, CAUSE_FRAGMENTATION, METRIC_LARGE_FREE);
    if (!leak->settled.count &&
        suspects_find_bounded(history, dialect, &leak->arena, &leak->settled))
        give(leak, CAUSE_BOUNDED, METRIC_REACHABLE);

    const struct leak_series *heap = &leak->series[METRIC_HEAP];
    double garbage = (double)(last->all.bytes - last->live.bytes);
    bool collects = ever_falls(heap, 256 * kilobyte);
    if (collects)
        give(leak, CAUSE_CHURN, METRIC_HEAP);
    if (garbage >= fmax(megabyte, (double)last->live.bytes / 4) ||
        (!collects && fmin(garbage, series_change(heap)) >= 256 * kilobyte))
        give(leak, CAUSE_WAITING_FOR_GC, METRIC_HEAP);
}

static void explain(struct leak *leak, const struct dialect *dialect)
{
    if (leak->history.samples.count)
        explain_managed(leak, dialect);
    if (leak->from_counters) {
        if (shape_of(leak, survivors(leak)) == TREND_LEVELLED)
            give(leak, CAUSE_LEVELLED, survivors(leak));
        if (leak->fragmentation >= 0.4)
            give(leak, CAUSE_FRAGMENTATION, METRIC_HEAP);
        if (leak->collections > 0 || ever_falls(&leak->series[METRIC_HEAP], megabyte))
            give(leak, CAUSE_CHURN, METRIC_HEAP);
    }
    const enum leak_metric others[] = {METRIC_USED + NATIVE_MALLOC, METRIC_USED + NATIVE_MAPPINGS,
                                       METRIC_OUTSIDE, METRIC_THREADS, METRIC_DESCRIPTORS};
    for (size_t i = 0; i < COUNT_OF(others) && !leak->reasons.count; i++)
        if (shape_of(leak, others[i]) == TREND_LEVELLED)
            give(leak, CAUSE_LEVELLED, others[i]);
    for (size_t i = 0; i < COUNT_OF(others) && !leak->reasons.count; i++)
        if (shape_of(leak, others[i]) == TREND_WAVERING)
            give(leak, CAUSE_CHURN, others[i]);
    if (!leak->reasons.count)
        give(leak, CAUSE_STEADY, METRIC_WORKING_SET);
}

void leak_judge(struct leak *leak, const struct dialect *dialect)
{
    measure(leak);
    if (leak->history.samples.count)
        suspects_find(&leak->history, dialect, TREND_GROWING, &leak->arena, &leak->suspects);
    find_leaks(leak);
    if (leak->reasons.count) {
        if (is_filling(leak))
            suspects_deinit(&leak->suspects);
        leak->verdict = name_leak(leak);
    } else {
        find_doubts(leak, dialect);
        leak->verdict = leak->reasons.count ? VERDICT_INCONCLUSIVE : VERDICT_NO_LEAK;
    }

    // Two dumps can show that nothing grew, but not that growth goes on.
    bool few =
        leak->samples < LEAST_SAMPLES && (leak->samples < 2 || leak->watched ||
                                          leak->from_counters || leak->verdict != VERDICT_NO_LEAK);
    bool brief = (leak->watched || leak->from_counters) && leak->span < LEAST_SECONDS - 0.5;
    if (few || brief) {
        enum leak_metric metric =
            leak->reasons.count ? leak->reasons.items[0].metric : METRIC_COUNT;
        leak->reasons.count = 0;
        give(leak, few ? CAUSE_TOO_FEW : CAUSE_TOO_SHORT, metric);
        leak->verdict = VERDICT_INCONCLUSIVE;
    } else if (leak->verdict == VERDICT_NO_LEAK) {
        explain(leak, dialect);
    }
}
