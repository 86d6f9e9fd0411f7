// A place in a recording. Freestanding.
#pragma once

#include <stdint.h>

// The state before the instruction `steps` after the clock reached `sequence`. The clock moves at
// each tick and each stop, and depends only on the trace, so a position is the same in any replay.
struct position {
    uint64_t sequence, steps;
};

#define POSITION_END ((struct position){UINT64_MAX - 1, 0})

static inline int position_compare(struct position a, struct position b)
{
    if (a.sequence != b.sequence)
        return a.sequence < b.sequence ? -1 : 1;
    return (a.steps > b.steps) - (a.steps < b.steps);
}
