#include "format/counters.h"

#include <math.h>

const struct counter_kind counter_kinds[COUNTER_COUNT] = {
    [COUNTER_WORKING_SET] = {"working_set_bytes", "Working set", COUNTER_IN_BYTES, false},
    [COUNTER_PRIVATE] = {"private_bytes", "Private memory", COUNTER_IN_BYTES, false},
    [COUNTER_THREADS] = {"threads", "Threads", COUNTER_IN_ITEMS, false},
    [COUNTER_DESCRIPTORS] = {"descriptors", "Descriptors", COUNTER_IN_ITEMS, false},
    [COUNTER_CPU] = {"cpu_seconds_total", "CPU time", COUNTER_IN_SECONDS, true},
    [COUNTER_COMMITTED] = {"committed_bytes", "GC committed", COUNTER_IN_BYTES, false},
    [COUNTER_HEAP] = {"heap_bytes", "GC heap", COUNTER_IN_BYTES, false},
    [COUNTER_GEN0] = {"gen0_bytes", "Gen 0", COUNTER_IN_BYTES, false},
    [COUNTER_GEN1] = {"gen1_bytes", "Gen 1", COUNTER_IN_BYTES, false},
    [COUNTER_GEN2] = {"gen2_bytes", "Gen 2", COUNTER_IN_BYTES, false},
    [COUNTER_LOH] = {"loh_bytes", "Large objects (LOH)", COUNTER_IN_BYTES, false},
    [COUNTER_POH] = {"poh_bytes", "Pinned objects (POH)", COUNTER_IN_BYTES, false},
    [COUNTER_FRAGMENTATION] = {"fragmentation_ratio", "Fragmentation", COUNTER_IN_RATIO, false},
    [COUNTER_ALLOCATED] = {"allocated_bytes_total", "Allocated", COUNTER_IN_BYTES, true},
    [COUNTER_GEN0_COLLECTIONS] = {"gen0_collections_total", "Gen 0 collections", COUNTER_IN_ITEMS,
                                  true},
    [COUNTER_GEN1_COLLECTIONS] = {"gen1_collections_total", "Gen 1 collections", COUNTER_IN_ITEMS,
                                  true},
    [COUNTER_GEN2_COLLECTIONS] = {"gen2_collections_total", "Gen 2 collections", COUNTER_IN_ITEMS,
                                  true},
    [COUNTER_PAUSE] = {"pause_seconds_total", "GC pause time", COUNTER_IN_SECONDS, true},
    [COUNTER_TIMERS] = {"timers", "Active timers", COUNTER_IN_ITEMS, false},
    [COUNTER_ASSEMBLIES] = {"assemblies", "Assemblies", COUNTER_IN_ITEMS, false},
    [COUNTER_POOL_THREADS] = {"pool_threads", "Thread pool threads", COUNTER_IN_ITEMS, false},
    [COUNTER_POOL_QUEUE] = {"pool_queue", "Thread pool queue", COUNTER_IN_ITEMS, false},
    [COUNTER_CONTENTIONS] = {"contentions_total", "Lock contentions", COUNTER_IN_ITEMS, true},
    [COUNTER_EXCEPTIONS] = {"exceptions_total", "Exceptions", COUNTER_IN_ITEMS, true},
};

struct counter_sample counter_sample_unknown(double seconds)
{
    struct counter_sample sample = {.seconds = seconds};
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        sample.values[i] = NAN;
    return sample;
}
