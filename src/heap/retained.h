// Retained size: what would be freed if an object went away, from the dominator tree.
#pragma once

#include "base/graph.h"

// The dominator tree of the live objects. Its nodes are numbered so that each comes after its
// dominator; node 0 stands for all the roots. All zeroes can be deinitialised.
struct dominators {
    const struct graph *graph;
    uint32_t count;     // of nodes
    uint32_t *object;   // by node; NO_OBJECT for node 0
    uint32_t *parent;   // by node: its immediate dominator
    uint64_t *retained; // by node, its own size included
};

void dominators_compute(const struct graph *graph, struct dominators *out);
void dominators_deinit(struct dominators *tree);

// Fills retained[group] for groups of types. An object that another of its group dominates is
// counted once, so that a linked list does not retain the square of its size.
void dominators_by_group(const struct dominators *tree, const uint32_t *group_of_type,
                         size_t group_count, uint64_t *retained);

// For one object, without the tree: all that it leads to, and the part of that which nothing else
// keeps alive. Both include the object.
void retained_by_object(const struct graph *graph, uint32_t object, struct tally *reachable,
                        struct tally *retained);
