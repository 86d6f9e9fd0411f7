// The evidence for a verdict, gathered into series.
#include "heap/leak.h"

#include <math.h>

#include "base/strings.h"

const struct leak_metric_kind metric_kinds[METRIC_COUNT] = {
    [METRIC_REACHABLE] = {"reachable", "reachable objects", true},
    [METRIC_HEAP] = {"heap", "managed heap with garbage", true},
    [METRIC_LARGE_FREE] = {"large_free", "gaps among large objects", true},
    [METRIC_COMMITTED] = {"committed", "committed by the GC", true},
    [METRIC_ALLOCATED] = {"allocated", "total allocated", true},
    [METRIC_WORKING_SET] = {"working_set", "working set", true},
    [METRIC_OUTSIDE] = {"outside_heap", "memory outside the managed heap", true},
    [METRIC_COMPILED] = {"compiled", "code compiled at run time", true},
    [METRIC_USED + NATIVE_MALLOC] = {"malloc", "malloc heap", true},
    [METRIC_USED + NATIVE_MAPPINGS] = {"mappings", "other mappings", true},
    [METRIC_USED + NATIVE_STACKS] = {"stacks", "thread stacks", true},
    [METRIC_USED + NATIVE_RUNTIME] = {"runtime", "runtime's heap and code", true},
    [METRIC_MAPPED + NATIVE_MALLOC] = {"malloc_mapped", "malloc heap (mapped)", true},
    [METRIC_MAPPED + NATIVE_MAPPINGS] = {"mappings_mapped", "other mappings (mapped)", true},
    [METRIC_MAPPED + NATIVE_STACKS] = {"stacks_mapped", "thread stacks (mapped)", true},
    [METRIC_MAPPED + NATIVE_RUNTIME] = {"runtime_mapped", "runtime's heap and code (mapped)", true},
    [METRIC_STACKS] = {"stack_count", "number of thread stacks", false},
    [METRIC_THREADS] = {"threads", "threads", false},
    [METRIC_DESCRIPTORS] = {"descriptors", "descriptors", false},
};

void leak_deinit(struct leak *leak)
{
    native_names_deinit(&leak->descriptors);
    native_names_deinit(&leak->mappings);
    vec_deinit(&leak->notes);
    vec_deinit(&leak->origin);
    history_deinit(&leak->history);
    for (size_t metric = 0; metric < METRIC_COUNT; metric++)
        vec_deinit(&leak->series[metric].points);
    vec_deinit(&leak->reasons);
    suspects_deinit(&leak->suspects);
    suspects_deinit(&leak->settled);
    arena_deinit(&leak->arena);
}

void leak_note(struct leak *leak, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    vec_each (note, &leak->notes)
        if (string_equal(*note, buffer_text(&text)))
            return;
    vec_push(&leak->notes, arena_strdup(&leak->arena, buffer_text(&text)));
}

static void add(struct leak *leak, enum leak_metric metric, double time, double value)
{
    if (isfinite(value))
        vec_push(&leak->series[metric].points, (struct point){time, value});
}

void leak_add_heap(struct leak *leak, const struct graph *graph, double time)
{
    history_add(&leak->history, graph, time);
    const struct heap_sample *sample = vec_last(&leak->history.samples);
    bool knows_live = graph->live_only || !graph->totals_only;
    add(leak, METRIC_REACHABLE, time, knows_live ? (double)sample->live.bytes : NAN);
    add(leak, METRIC_HEAP, time, graph->live_only ? NAN : (double)sample->all.bytes);
    add(leak, METRIC_LARGE_FREE, time, graph->live_only ? NAN : (double)sample->large_free);
    add(leak, METRIC_COMMITTED, time, graph->committed ? (double)graph->committed : NAN);
    leak->paused_ns += graph->pause_ns;
    leak->longest_pause_ns = MAX(leak->longest_pause_ns, graph->pause_ns);
    if (!leak->runtime)
        leak->runtime = arena_strdup(&leak->arena, graph->runtime);
    vec_each (warning, &graph->warnings)
        leak_note(leak, "%s", *warning);
}

void leak_add_native(struct leak *leak, const struct native_sample *sample, double time)
{
    for (enum native_kind kind = 0; kind < NATIVE_KINDS; kind++) {
        add(leak, METRIC_MAPPED + kind, time, (double)sample->mapped[kind]);
        add(leak, METRIC_USED + kind, time, sample->is_live ? (double)sample->used[kind] : NAN);
    }
    add(leak, METRIC_COMPILED, time, sample->is_live ? (double)sample->compiled : NAN);
    add(leak, METRIC_STACKS, time, (double)sample->stacks);
    add(leak, METRIC_THREADS, time, (double)sample->threads);
    add(leak, METRIC_WORKING_SET, time, sample->is_live ? (double)sample->working_set : NAN);
    add(leak, METRIC_DESCRIPTORS, time, sample->is_live ? (double)sample->descriptors : NAN);
    leak->collector = sample->collector;
}

static double or_else(double value, double fallback)
{
    return isnan(value) ? fallback : value;
}

// The older generations as the last collection left them; NAN if the log does not have them.
static double old_objects(const double *values)
{
    double size = values[COUNTER_GEN2] + or_else(values[COUNTER_GEN1], 0) +
                  or_else(values[COUNTER_LOH], 0) + or_else(values[COUNTER_POH], 0);
    return size * (1 - or_else(values[COUNTER_FRAGMENTATION], 0));
}

static double total_of(const counter_sample_vec *samples, enum counter counter, size_t first)
{
    double total = NAN, previous = NAN;
    vec_each (sample, samples) {
        double value = sample->values[counter];
        if (isnan(value))
            continue;
        total = or_else(total, 0) +
                (sample >= samples->items + first && value > previous ? value - previous : 0);
        previous = value;
    }
    return total;
}

// Sizes of generations change only in a collection, so they are sampled there. Between two, a
// leak would seem to have stopped.
static void add_survivors(struct leak *leak, const counter_sample_vec *samples)
{
    point_vec *points = &leak->series[METRIC_REACHABLE].points;
    double collections = NAN;
    vec_each (sample, samples) {
        double size = old_objects(sample->values), now = sample->values[COUNTER_GEN0_COLLECTIONS];
        bool changed = points->count && size != vec_last(points)->value;
        if (size > 0 && (!points->count || changed || now > collections))
            add(leak, METRIC_REACHABLE, sample->seconds, size);
        collections = or_else(now, collections);
    }
}

// A full collection before this sample says nothing of most of the growth.
static size_t first_telling(const counter_sample_vec *samples, const struct leak_series *series)
{
    size_t first = samples->count / 3;
    double low = series_last(series) - series_change(series) * 2 / 3;
    while (first && old_objects(samples->items[first - 1].values) > low &&
           series_change(series) > 0)
        first--;
    return first;
}

void leak_add_counters(struct leak *leak, const counter_sample_vec *samples)
{
    vec_each (sample, samples) {
        const double *values = sample->values;
        double own = or_else(values[COUNTER_PRIVATE], values[COUNTER_WORKING_SET]);
        double heap =
            or_else(values[COUNTER_HEAP], values[COUNTER_GEN2] + or_else(values[COUNTER_LOH], 0));
        add(leak, METRIC_HEAP, sample->seconds, values[COUNTER_HEAP]);
        add(leak, METRIC_COMMITTED, sample->seconds, values[COUNTER_COMMITTED]);
        add(leak, METRIC_ALLOCATED, sample->seconds, values[COUNTER_ALLOCATED]);
        add(leak, METRIC_WORKING_SET, sample->seconds, or_else(values[COUNTER_WORKING_SET], own));
        add(leak, METRIC_OUTSIDE, sample->seconds, own - fmax(values[COUNTER_COMMITTED], heap));
        add(leak, METRIC_THREADS, sample->seconds, values[COUNTER_THREADS]);
        add(leak, METRIC_DESCRIPTORS, sample->seconds, values[COUNTER_DESCRIPTORS]);
        leak->fragmentation = or_else(values[COUNTER_FRAGMENTATION], leak->fragmentation);
    }
    add_survivors(leak, samples);
    leak->full_collections = total_of(samples, COUNTER_GEN2_COLLECTIONS,
                                      first_telling(samples, &leak->series[METRIC_REACHABLE]));
    leak->collections = fmax(total_of(samples, COUNTER_GEN0_COLLECTIONS, 0),
                             total_of(samples, COUNTER_GEN2_COLLECTIONS, 0));
    leak->from_counters = leak->timed = true;
}

double leak_rate(const struct leak *leak, double growth)
{
    double span = leak->timed ? leak->span : (double)leak->samples - 1;
    return span > 0 ? growth / span : NAN;
}

double series_last(const struct leak_series *series)
{
    return series->points.count ? vec_last(&series->points)->value : 0;
}

double series_change(const struct leak_series *series)
{
    return series->points.count ? series_last(series) - series->points.items[0].value : 0;
}

const char *verdict_name(enum leak_verdict verdict)
{
    static const char *const names[] = {"inconclusive", "no-leak", "managed-leak", "native-leak",
                                        "handle-leak"};
    return names[verdict];
}
