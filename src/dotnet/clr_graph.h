// Reads a .NET heap into a graph. A running process is paused for the walk alone.
#pragma once

#include "dotnet/clr_gc.h"

// Fills an empty graph and finishes it. Its lookups work for as long as the target lasts.
// The error's number is EAGAIN for a stop inside a collection, and ESRCH if the process ended.
struct error *dotnet_read_graph(struct target *target, const char *dac_path, struct graph *graph);

// What else was so at the graph's moment. All zeroes is empty.
struct clr_moment {
    struct clr_gc gc;
    clr_handle_vec handles;
    u64_vec finalizable; // every object whose finalizer has yet to run
    range_vec free_blocks;
};

// As dotnet_read_graph, but a corrupt part of the heap is only a warning.
struct error *clr_read_moment(struct clr *clr, struct graph *graph, struct clr_moment *moment);
void clr_moment_deinit(struct clr_moment *moment);
