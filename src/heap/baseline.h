// An earlier `leak --json` report, set beside a new run to check a fix.
#pragma once

#include "heap/leak.h"

enum outcome {
    OUTCOME_UNKNOWN, // the new run cannot tell
    OUTCOME_FIXED,
    OUTCOME_SLOWER, // it still grows, at under half the rate
    OUTCOME_NOT_FIXED,
    OUTCOME_NEW_LEAK, // what grew has stopped, or nothing did, but something else grows now
    OUTCOME_NO_LEAK,  // in either run
};

// A suspect or a series that grew in the earlier run.
struct baseline_item {
    const char *name;
    bool is_type, in_bytes;
    double before, now; // a second; NAN if unknown
    enum outcome outcome;
};

// All zeroes can be deinitialised.
struct baseline {
    const char *path;
    enum leak_verdict verdict;
    VEC(struct baseline_item) items;
    enum outcome outcome;
    struct arena arena;
};

struct error *baseline_read(const char *path, struct baseline *out);
void baseline_compare(struct baseline *baseline, const struct leak *leak);
void baseline_deinit(struct baseline *baseline);
const char *outcome_name(enum outcome outcome);
