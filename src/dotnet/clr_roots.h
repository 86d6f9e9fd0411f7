// The roots of the heap. They are found while the process is paused, and named afterwards.
#pragma once

#include "dotnet/clr_gc.h"
#include "dotnet/clr_statics.h"

struct clr_root {
    struct graph_root root;
    const struct clr_static *field; // that names it; or NULL
    uint64_t pc;                    // of the method that names it; or 0
};

// All zeroes is empty.
struct clr_roots {
    clr_static_vec statics;
    struct map static_slots;
    VEC(struct clr_root) found;
    clr_handle_vec handles;
    size_t doubtful_threads; // whose stacks the DAC could not walk to the end
};

void clr_roots_prepare(struct clr *clr, struct clr_roots *roots); // before the pause
struct error *clr_roots_find(struct clr *clr, const struct clr_gc *gc, struct clr_roots *roots);
void clr_roots_add(struct clr *clr, const struct clr_roots *roots, struct graph *graph);
void clr_roots_deinit(struct clr_roots *roots);
