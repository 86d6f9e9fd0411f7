// Translates one run of guest code. Only control flow changes; the rest is copied.
#pragma once

#include "base/vec.h"
#include "translate/cache.h"
#include "translate/features.h"

enum {
    UNIT_MAX_BYTES = 1024
};

// What goes into the code beside the guest's own. Changing any of it needs the affected
// translations dropped.
struct instrumentation {
    bool replay;       // results come from the log, so their instructions are not run
    bool count_steps;  // keep hot.steps, so that every exit knows its exact position
    unsigned watch;    // OPERAND_READ and OPERAND_WRITE: check such accesses against the filter
    struct map probes; // pc → enum probe: these exit before they run
    VEC(struct span) probed; // all the instructions in these do
    struct map careful;      // pcs that have touched volatile memory
    struct map vdso;         // pc → the system call that the function stands for
    struct span vdso_code;
};

struct unit_source {
    uint64_t pc;
    const uint8_t *bytes;
    size_t size;
    // For code that can change unannounced: the places, else 0, where each block compares the
    // bytes from pc on before it runs.
    uint64_t compare_at[2];
    bool may_patch_itself; // through any pointer: too slow to assume of a real JIT's large mappings
    uint64_t guardable;    // a page of them that the runtime could write-protect, or 0
};

// `table` is the one to enter the first label in, or TABLE_COUNT. Returns that label, or NULL if
// the first instruction needs more bytes than there are.
struct label *unit_translate(struct cache *cache, struct zone *zone,
                             const struct instrumentation *instrumentation,
                             const struct unit_source *source, enum table table,
                             feature_set *features);
