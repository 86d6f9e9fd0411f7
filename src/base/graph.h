// The objects of a managed heap and the references between them, for any runtime.
// A reader adds types, objects, edges and roots, then calls graph_finish(). The analyses in
// src/heap take it from there. It costs 21 bytes an object and 4 an edge (8 until finished).
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/map.h"
#include "base/vec.h"

#define NO_OBJECT UINT32_MAX

enum generation {
    GENERATION_0,
    GENERATION_1,
    GENERATION_2,
    GENERATION_LARGE,  // big objects, collected with the oldest and not compacted
    GENERATION_PINNED, // objects that never move
    GENERATION_FROZEN, // objects that are never collected
    GENERATION_UNKNOWN,
    GENERATION_COUNT,
};

enum type_flag {
    TYPE_ARRAY = 1,
    TYPE_STRING = 2,
    TYPE_FINALIZABLE = 4,
    TYPE_DELEGATE = 8,   // a bound function: what an event's subscriber list is made of
    TYPE_DISPOSABLE = 16 // to be released by a call, not by the collector
};

struct tally {
    uint64_t count, bytes;
};

static inline void tally_add(struct tally *total, struct tally more)
{
    total->count += more.count;
    total->bytes += more.bytes;
}

struct graph_type {
    const char *name;   // need not be unique
    const char *module; // file name or path; NULL if unknown
    uint64_t handle;    // the runtime's own id for it, such as a method table; 0 if unknown
    unsigned flags;     // those of enum type_flag that the reader knows
    struct tally by_generation[GENERATION_COUNT]; // kept by the builder
};

// In the order in which a root path prefers them.
enum root_kind {
    ROOT_STATIC,    // name: "Shop.Cache.Entries", or the bare field if its class is unknown
    ROOT_HANDLE,    // a strong handle; name: its kind
    ROOT_PINNED,    // a pinning handle
    ROOT_STACK,     // name: the method, if known
    ROOT_OTHER,     // the runtime's own
    ROOT_FINALIZER, // dead, and queued for its finalizer to run
    ROOT_KIND_COUNT,
};

// Weak references are not roots: leave them out.
struct graph_root {
    enum root_kind kind;
    const char *name; // NULL if unknown
    uint64_t address; // of the object, or of anything inside it
    uint64_t slot;    // where the reference is stored; 0 if unknown
    int64_t thread;   // the OS id, for ROOT_STACK; 0 if unknown
    uint32_t object;  // set by graph_finish(), which drops the roots that lead to no object
};

// What only the reader can look up, later and on demand. Any member may be NULL.
struct graph;
struct graph_lookup {
    void *context;
    // Appends the name of a field of `from` that refers to `to`: "_items", "_state.buffer", or
    // for an array "[12]" or "[12].value". False if it cannot tell.
    bool (*field_name)(void *context, const struct graph *graph, uint32_t from, uint32_t to,
                       struct buffer *out);
    // Appends a TYPE_STRING object's text as UTF-8. Called for every string, in object order.
    bool (*string_text)(void *context, const struct graph *graph, uint32_t object,
                        struct buffer *out);
    // An integer in an object. `field` may lead on through others, and each of its names may have
    // wildcards: "_options._size*". False if there is none.
    bool (*number)(void *context, const struct graph *graph, uint32_t object, const char *field,
                   int64_t *out);
    // The bytes of `array` that its holder uses, where that is a collection which keeps room to
    // grow; otherwise all of them.
    uint64_t (*bytes_in_use)(void *context, const struct graph *graph, uint32_t holder,
                             uint32_t array);
    void (*close)(void *context); // called by graph_deinit()
};

// All zeroes is an empty graph, ready to be built.
struct graph {
    // Set before building, by the caller or by a reader that has nothing more: objects only add
    // to their type's tallies, and edges and roots are ignored, so a reader may skip them.
    bool totals_only;

    // For the reader to set, as far as it knows. Strings go in `arena`.
    bool live_only;      // taken after a full collection: there is no garbage in it
    const char *runtime; // ".NET 8.0.15, workstation GC"
    int64_t taken_at;    // Unix time in milliseconds
    uint64_t pause_ns;   // how long the target was stopped for it
    uint64_t committed;  // bytes that the collector holds from the OS
    struct tally free_space[GENERATION_COUNT]; // gaps between objects: see graph_add_free()
    string_vec warnings;                       // what is missing or doubtful, as sentences
    struct graph_lookup lookup;
    struct arena arena;

    VEC(struct graph_type) types;
    VEC(struct graph_root) roots;

    // Objects are numbered from 0 in the order of adding. Read-only outside graph.c.
    uint32_t count;
    uint64_t *address;
    uint32_t *type;
    uint8_t *generation;
    uint32_t *short_size; // use graph_size()
    // Once finished, object i refers to edges[first_edge[i]] up to edges[first_edge[i + 1]].
    uint32_t *first_edge, *edges;
    uint64_t dangling; // references that led to no object, and were dropped

    // Private.
    size_t capacity;
    bool overflowed;
    u64_vec pending, late_edges;
    struct map long_sizes, pages;
    uint32_t *by_address;
};

void graph_deinit(struct graph *graph);

// Makes room and touches it, so that a reader need not take page faults while its target waits.
void graph_reserve(struct graph *graph, size_t objects, size_t edges);
// Copies the strings, and returns the type's index.
uint32_t graph_add_type(struct graph *graph, const struct graph_type *type);
// In any order, though it is fastest when each page's objects come together and ascending.
void graph_add_object(struct graph *graph, uint64_t address, uint32_t type, uint64_t size,
                      enum generation generation);
// A reference from the object added last to the start of any object, added yet or not.
static inline void graph_add_edge(struct graph *graph, uint64_t to)
{
    if (to && !graph->totals_only)
        vec_push(&graph->pending, to);
}
// A reference that is in no field, such as from a dependent handle's key to its value.
void graph_add_late_edge(struct graph *graph, uint64_t from, uint64_t to);
void graph_add_root(struct graph *graph, const struct graph_root *root); // copies the name
void graph_add_free(struct graph *graph, uint64_t size, enum generation generation);
// Many objects at once, for a totals_only graph.
void graph_add_totals(struct graph *graph, uint32_t type, struct tally tally,
                      enum generation generation);
void graph_warn(struct graph *graph, const char *format, ...) PRINTF_LIKE(2, 3);
// Turns addresses into object numbers. Fails beyond 4 billion objects or references.
struct error *graph_finish(struct graph *graph);

// For a finished graph.
uint32_t graph_find(const struct graph *graph, uint64_t address); // its start, else NO_OBJECT
uint32_t graph_find_containing(const struct graph *graph, uint64_t address);

static inline uint64_t graph_size(const struct graph *graph, uint32_t object)
{
    uint32_t size = graph->short_size[object];
    return size != UINT32_MAX ? size : map_find(&graph->long_sizes, object)->number;
}

static inline const struct graph_type *graph_type_of(const struct graph *graph, uint32_t object)
{
    return &graph->types.items[graph->type[object]];
}

struct tally graph_type_total(const struct graph_type *type); // over all generations
const char *generation_name(enum generation generation);      // as in JSON: "gen0", "large"
const char *root_kind_name(enum root_kind kind);
