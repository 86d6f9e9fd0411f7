// Steps through every object of the heap. The DAC is asked nothing about any one of them.
#pragma once

#include "dotnet/clr_gc.h"
#include "dotnet/clr_types.h"

enum {
    CLR_MASKED_SLOTS = 16
};

struct clr_walk {
    // What to do.
    struct graph *graph;       // its types are added without names
    const struct map *statics; // slots that are roots, and so no references of their array's
    range_vec *free_blocks;    // or NULL
    // Objects move once the process runs on. To name their fields afterwards, keep for each
    // object a bit for each of its first references that is not null.
    bool wants_masks;

    // What came of it.
    VEC(uint16_t) masks;
    uint64_t missing_bytes; // that are not in the evidence
    uint64_t damaged_bytes, first_damage, before_damage;
};

void clr_walk_heap(struct clr *clr, const struct clr_gc *gc, struct clr_walk *walk);

// Reads memory in runs that grow while it is read in order, so big arrays of bytes cost little.
struct clr_window {
    struct clr *clr;
    uint64_t start, size, step;
    uint8_t *bytes;
};

enum {
    CLR_WINDOW_LIMIT = 256 * 1024
};

void clr_window_deinit(struct clr_window *window);
const uint8_t *clr_window_move(struct clr_window *window, uint64_t address, uint64_t size);

// NULL if it cannot be read. `size` is at most half the limit.
static inline const uint8_t *clr_window_at(struct clr_window *window, uint64_t address,
                                           uint64_t size)
{
    uint64_t skip = address - window->start;
    return skip < window->size && size <= window->size - skip
               ? window->bytes + skip
               : clr_window_move(window, address, size);
}
