// What one heap holds: the result of `hindcast heap`, and each side of `heap diff`.
#pragma once

#include "heap/path.h"

struct census_options {
    bool live;        // leave garbage out
    bool retained;    // also the retained sizes and the largest holders
    bool strings;     // also the duplicate strings
    const char *type; // only names that contain this, or match it if it has a *; NULL for all
};

// All the types of one name.
struct census_type {
    const char *name;
    struct tally total;
    struct tally by_generation[GENERATION_COUNT];
    uint64_t retained;
};

// An object under which much memory gathers.
struct holder {
    uint64_t retained;
    const char *holds; // the type that takes most of it, among those directly beneath; or NULL
    uint64_t held_count;
    struct path path;
};

struct duplicate {
    const char *text; // its beginning
    bool cut;
    uint64_t count, wasted;
};

// It outlives its graph. All zeroes can be deinitialised.
struct census {
    const char *runtime; // or NULL
    uint64_t pause_ns, committed;
    struct tally total; // of the whole heap, whatever `type` selects
    struct tally by_generation[GENERATION_COUNT];
    uint64_t free_bytes[GENERATION_COUNT];
    uint64_t extent[GENERATION_COUNT]; // objects, dead or alive, and the gaps between them
    bool live_only, knows_live, has_retained, has_strings;
    struct tally live;
    VEC(struct census_type) types; // the largest first, by retained size if that is known
    VEC(struct holder) holders;
    VEC(struct duplicate) duplicates; // the worst few
    uint64_t duplicate_waste;         // of all of them
    string_vec notes;
    struct arena arena;
};

static inline bool census_needs_objects(const struct census_options *options)
{
    return options->live || options->retained || options->strings;
}

void census_take(const struct graph *graph, const struct census_options *options,
                 struct census *out);
void census_deinit(struct census *census);
double census_fragmentation(const struct census *census, enum generation generation); // 0 to 1
bool census_selects(const char *pattern, const char *name);

// The parts that have files of their own.
struct dominators;
void census_find_holders(struct census *census, const struct dominators *tree, const char *pattern);
void census_find_duplicates(struct census *census, const struct graph *graph,
                            const struct reach *only_live);
