// The counters that describe a process's memory, whether sampled live or read from a file.
#pragma once

#include "base/vec.h"

enum counter {
    // From the operating system.
    COUNTER_WORKING_SET,
    COUNTER_PRIVATE, // anonymous memory, resident or swapped; Windows's Private Bytes
    COUNTER_THREADS,
    COUNTER_DESCRIPTORS, // or Windows handles
    COUNTER_CPU,
    // From the runtime.
    COUNTER_COMMITTED,
    COUNTER_HEAP, // now, with garbage
    COUNTER_GEN0, // this to COUNTER_FRAGMENTATION: as the last collection left them, 0 before one
    COUNTER_GEN1,
    COUNTER_GEN2,
    COUNTER_LOH,
    COUNTER_POH,
    COUNTER_FRAGMENTATION,
    COUNTER_ALLOCATED,
    COUNTER_GEN0_COLLECTIONS, // a collection also counts for the generations below its own
    COUNTER_GEN1_COLLECTIONS,
    COUNTER_GEN2_COLLECTIONS,
    COUNTER_PAUSE,
    COUNTER_TIMERS,
    COUNTER_ASSEMBLIES,
    COUNTER_POOL_THREADS,
    COUNTER_POOL_QUEUE,
    COUNTER_CONTENTIONS,
    COUNTER_EXCEPTIONS,
    COUNTER_COUNT,
    COUNTER_FIRST_OF_RUNTIME = COUNTER_COMMITTED,
};

enum counter_unit {
    COUNTER_IN_BYTES,
    COUNTER_IN_ITEMS,
    COUNTER_IN_SECONDS,
    COUNTER_IN_RATIO, // 0 to 1
};

struct counter_kind {
    const char *name;  // in CSV, JSON and Prometheus text
    const char *label; // for people
    enum counter_unit unit;
    bool is_total; // only rises, from an origin that is the same for one series
};

extern const struct counter_kind counter_kinds[COUNTER_COUNT];

struct counter_sample {
    double seconds;               // since the series began
    double values[COUNTER_COUNT]; // NAN where unknown
};

typedef VEC(struct counter_sample) counter_sample_vec;

struct counter_sample counter_sample_unknown(double seconds);
