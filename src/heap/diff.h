// What grew between two heaps, and how much of it was still there in a third, taken at rest.
#pragma once

#include "heap/census.h"

enum diff_side {
    DIFF_BEFORE,
    DIFF_AFTER,
    DIFF_IDLE,
    DIFF_SIDES,
};

struct diff_row {
    const char *name;
    struct tally sides[DIFF_SIDES];
    int64_t count_growth, bytes_growth; // from before to after
    int64_t count_stayed, bytes_stayed; // from before to the last side
};

struct diff {
    bool has_idle, live_only;
    string_vec notes;
    struct diff_row total;
    VEC(struct diff_row) rows; // only those that changed; what stayed most comes first
};

// The result's strings are those of the sides.
void diff_compute(const struct census *sides, size_t count, struct diff *out);
void diff_deinit(struct diff *diff);
