// The way from a root to an object, with fields named and long chains folded.
#pragma once

#include "heap/reach.h"

struct path_step {
    uint32_t object;
    uint64_t address;
    const char *type, *module;
    unsigned flags;    // the type's
    const char *field; // of this object, leading to the next step; NULL if unknown or last
    // Above 1: this step and the `period - 1` after it occur so many times in a row.
    uint32_t repeats, period;
    uint32_t skipped; // objects left out after this step, of a long chain that does not repeat
};

struct path {
    struct graph_root root;
    struct path_step *steps; // from the root's object to the one asked for
    size_t count;
    uint64_t length; // in objects, before folding
};

// The shortest path, in `arena`, strings included. False for garbage.
bool path_find(const struct reach *reach, uint32_t object, struct arena *arena, struct path *out);

// Up to `limit` paths, each from another root, the best first. Returns how many; *out is in
// `arena`. Linear in the graph, and needs no struct reach.
size_t path_find_all(const struct graph *graph, uint32_t object, size_t limit, struct arena *arena,
                     struct path **out);

// One line for the root, then one for each step: "static Shop.Cache.Entries", "Node.next (x500)".
void path_lines(const struct path *path, struct arena *arena, string_vec *out);
