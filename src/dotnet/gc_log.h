// What the collector did and what was allocated, worked out from a runtime's events.
#pragma once

#include "base/graph.h"
#include "dotnet/rundown.h"

enum {
    GC_LOG_GENERATIONS = GENERATION_PINNED + 1
};

struct gc_collection {
    uint32_t number, generation;
    const char *reason;
    bool background;
    uint64_t start_ns, pause_ns; // a background collection has several pauses
    bool has_sizes;
    uint64_t size_after[GC_LOG_GENERATIONS], promoted;
};

// The runtime reports one allocation in about every 100 KB, which stands for them all.
struct gc_allocation {
    const char *type;
    uint64_t bytes, large_bytes, samples;
    struct stack stack; // empty in the totals by type
};

typedef VEC(struct gc_allocation) gc_allocation_vec;

// All zeroes is ready for events.
struct gc_log {
    // Once finished.
    struct nettrace_summary stream;
    uint64_t duration_ns, paused_ns, longest_pause_ns, allocated;
    VEC(struct gc_collection) collections;
    gc_allocation_vec types, stacks; // most bytes first
    string_vec notes;

    // Private.
    VEC(struct gc_moment) moments;
    VEC(struct gc_site) sites;
    struct string_map site_indexes;
    struct rundown rundown;
    bool in_rundown;
    struct buffer text, key;
    struct arena arena;
};

nettrace_handler gc_log_take; // its context is the struct gc_log
void gc_log_finish(struct gc_log *log, const struct nettrace_summary *stream);
void gc_log_deinit(struct gc_log *log);
