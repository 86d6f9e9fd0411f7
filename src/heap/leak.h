// The leak verdict. Whoever has the evidence adds samples in order of time, then asks for it.
#pragma once

#include "format/counters.h"
#include "heap/native.h"
#include "heap/suspects.h"

enum leak_metric {
    METRIC_REACHABLE,
    METRIC_HEAP, // garbage included
    METRIC_LARGE_FREE,
    METRIC_COMMITTED,
    METRIC_ALLOCATED,
    METRIC_WORKING_SET,
    METRIC_OUTSIDE, // of the managed heap, where counters can tell no more
    METRIC_COMPILED,
    METRIC_USED, // one for each enum native_kind
    METRIC_MAPPED = METRIC_USED + NATIVE_KINDS,
    METRIC_STACKS = METRIC_MAPPED + NATIVE_KINDS,
    METRIC_THREADS,
    METRIC_DESCRIPTORS,
    METRIC_COUNT,
};

struct leak_metric_kind {
    const char *name;  // in JSON
    const char *label; // for people
    bool in_bytes;
};

extern const struct leak_metric_kind metric_kinds[METRIC_COUNT];

struct leak_series {
    point_vec points;
    struct trend trend;
};

enum leak_verdict {
    VERDICT_INCONCLUSIVE,
    VERDICT_NO_LEAK,
    VERDICT_MANAGED_LEAK,
    VERDICT_NATIVE_LEAK,
    VERDICT_HANDLE_LEAK,
};

// Why the verdict is what it is.
enum leak_cause {
    // Of a leak.
    CAUSE_OBJECTS,
    CAUSE_SURVIVORS, // counters show it, and cannot name the type
    CAUSE_MALLOC,
    CAUSE_MAPPINGS,
    CAUSE_THREAD_STACKS,
    CAUSE_OUTSIDE_HEAP,
    CAUSE_DESCRIPTORS,
    // Of no leak.
    CAUSE_LEVELLED,
    CAUSE_BOUNDED,
    CAUSE_FRAGMENTATION,
    CAUSE_WAITING_FOR_GC,
    CAUSE_CHURN,
    CAUSE_STEADY,
    // Of neither.
    CAUSE_TOO_SHORT,
    CAUSE_TOO_FEW,
    CAUSE_UNEVEN,
    CAUSE_FILLING,
    CAUSE_NO_COLLECTION,
    CAUSE_UNREAD_HEAP,
    CAUSE_COUNT,
};

struct leak_reason {
    enum leak_cause cause;
    enum leak_metric metric; // that shows it
};

// All zeroes is one with no evidence. Strings go in `arena`.
struct leak {
    // The conditions, for the collector to set.
    const char *subject; // "process 4242 (dotnet Shop.dll)"
    const char *method;  // how the samples were taken
    const char *runtime; // or NULL
    bool timed;          // times are in seconds; otherwise they only give the order
    bool watched;        // we chose the window, so it may be too short
    uint64_t paused_ns, longest_pause_ns;
    struct native_names descriptors, mappings; // at the end, less at the start
    string_vec notes;

    // The evidence.
    struct history history;
    struct leak_series series[METRIC_COUNT];
    range_vec origin;      // what the first native sample saw mapped
    const char *collector; // as in struct native_sample
    bool from_counters;
    double collections;      // that the counters saw; NAN if they do not say
    double full_collections; // once a third of the log or of its growth has passed
    double fragmentation;    // of the heap at the end, by the counters

    // The result.
    enum leak_verdict verdict;
    VEC(struct leak_reason) reasons; // never empty; the first decides
    suspect_vec suspects;            // for a leak, or what might be one
    suspect_vec settled;             // for no leak: what stopped growing
    size_t samples;
    double span;
    struct arena arena;
};

// The latest graph must last until leak_judge() has returned.
void leak_add_heap(struct leak *leak, const struct graph *graph, double time);
void leak_add_native(struct leak *leak, const struct native_sample *sample, double time);
void leak_add_counters(struct leak *leak, const counter_sample_vec *samples);
void leak_note(struct leak *leak, const char *format, ...) PRINTF_LIKE(2, 3); // unless it is there

void leak_judge(struct leak *leak, const struct dialect *dialect);
void leak_deinit(struct leak *leak);

static inline bool verdict_is_leak(enum leak_verdict verdict)
{
    return verdict >= VERDICT_MANAGED_LEAK;
}

// Growth per second, or per sample if the evidence is not timed.
double leak_rate(const struct leak *leak, double growth);
// From the first point to the last; 0 if there are none.
double series_change(const struct leak_series *series);
double series_last(const struct leak_series *series);
const char *verdict_name(enum leak_verdict verdict);
