// What the roots keep alive, and by which shortest way.
#pragma once

#include "base/graph.h"

// Costs 4 bytes an object. All zeroes can be deinitialised.
struct reach {
    const struct graph *graph;
    // The object that holds each one; itself when a root does; NO_OBJECT when it is garbage.
    uint32_t *parent;
    struct map root_of; // object -> index in graph->roots, for those that are their own parent
    struct tally live;
};

// Kinds of root are tried in their order, so an object that a static field leads to is never
// explained by a stack that happens to be using it.
void reach_compute(const struct graph *graph, struct reach *out);
// The same, calling `visit` for each live object after its parent. `root` is NULL unless the
// object is its own parent.
typedef void reach_visitor(void *context, uint32_t object, uint32_t parent,
                           const struct graph_root *root);
void reach_visit(const struct graph *graph, reach_visitor *visit, void *context, struct reach *out);
// The same, but no path leads on from an object of the given type.
void reach_around(const struct graph *graph, uint32_t type, struct reach *out);
void reach_deinit(struct reach *reach);

static inline bool reach_is_live(const struct reach *reach, uint32_t object)
{
    return reach->parent[object] != NO_OBJECT;
}
