// A heap over time. Addresses change with every collection, so samples are compared by type and
// by site: the root and the chain of types through which objects are held.
#pragma once

#include "heap/reach.h"

#define NO_SITE UINT32_MAX

struct known_type {
    const char *name, *module;
    unsigned flags;
};

// Sites form a forest in which each comes after its parent. The top ones stand for roots, and hold
// no objects. A chain of links has one site for each kind of link, however long it is.
struct site {
    uint32_t parent; // NO_SITE for a root
    uint32_t type;   // in history->types
    uint32_t depth;
    uint32_t newest; // the youngest object here in the latest sample, or NO_OBJECT
    // A collection moves young objects out of their generation, and leaves large ones in place. So
    // while there are some and their addresses change, new ones are arriving.
    uint32_t renewals;            // samples that showed that
    uint64_t young, young_before; // sums of their addresses, in the latest two samples
    // What outlives a collection leaves the youngest generation. So where all are in it, and the
    // first and last of the sample before are gone, none has been kept.
    uint32_t turnovers;               // samples that showed that
    bool keeps;                       // the latest did not
    uint64_t ends[2], ends_before[2]; // lowest and highest address, in the latest two samples
};

struct heap_sample {
    double time;
    struct tally all, live;     // the same where garbage cannot be told apart
    uint64_t large, large_free; // bytes of objects and of gaps in the large object heap
    uint64_t free, committed;
    uint64_t spare; // room that live collections keep to grow into, left out of the lists below
    uint64_t old;   // bytes in the generations that only a collection changes
    uint64_t dead_finalizable; // objects that may hold native memory until the next collection
    uint64_t queued;           // objects that only wait for their finalizers
    // What is alive, by index. They end where the history's types and sites did at the time.
    VEC(struct tally) by_type, by_site;
};

// All zeroes is an empty history.
struct history {
    VEC(struct known_type) types; // one for each name
    VEC(struct site) sites;
    VEC(struct heap_sample) samples;
    bool lacks_references; // some sample was only a table of types
    bool counts_garbage;   // and one that was not taken after a collection
    bool sees_garbage;     // some sample could tell garbage from the rest
    bool sees_collection;  // one came between two samples
    struct reach reach;    // in the latest sample

    struct string_map type_index, root_index;
    struct map site_index;
    struct arena arena;
};

// The graph must last until the next is added, or until nothing more is asked of the history.
void history_add(struct history *history, const struct graph *graph, double time);
void history_deinit(struct history *history);

// Its objects are work in flight, of which each sample may happen to catch more than the last.
bool site_only_passes(const struct history *history, uint32_t index);
// They came in nearly every interval, and no interval saw them fewer.
bool site_hoards(const struct history *history, uint32_t index);
// In the last interval new ones came, and as many left.
bool site_is_full(const struct history *history, uint32_t index);

static inline struct tally sample_type(const struct heap_sample *sample, uint32_t type)
{
    return type < sample->by_type.count ? sample->by_type.items[type] : (struct tally){0};
}

static inline struct tally sample_site(const struct heap_sample *sample, uint32_t site)
{
    return site < sample->by_site.count ? sample->by_site.items[site] : (struct tally){0};
}
