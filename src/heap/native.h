// A process's memory by kind, and its threads and descriptors, as the system sees them.
#pragma once

#include "base/map.h"
#include "target/target.h"

enum native_kind {
    NATIVE_MALLOC,   // the C library's heaps, and the large blocks that it maps singly
    NATIVE_MAPPINGS, // any other mapping, of a file or not
    NATIVE_STACKS,
    NATIVE_RUNTIME, // a collected heap, or code that a runtime has compiled
    NATIVE_KINDS,
};

struct native_sample {
    uint64_t mapped[NATIVE_KINDS]; // bytes that can be used
    uint64_t used[NATIVE_KINDS];   // of those, the ones in memory or swap that no file backs
    uint64_t working_set;
    uint64_t compiled;        // bytes of code in memory that no file holds
    uint64_t threads, stacks; // a thread that has ended keeps its stack until it is joined
    uint64_t descriptors;
    bool is_live;          // else `used`, `working_set` and `descriptors` are unknown
    const char *collector; // the runtime that was seen, if it collects garbage: "Java"; or NULL
};

// What descriptors and mappings lead to, for naming the kind that multiplies.
struct native_name {
    const char *name; // "sockets", "files in /var/log"
    int64_t count;
};

struct native_names {
    struct string_map index;
    VEC(struct native_name) list;
};

// `dir` is the process's folder in /proc. Nothing is stopped. False if it has ended or is closed
// to us. The first sample of a series leaves its mappings in `origin`, which may be NULL.
bool native_sample_process(int dir, range_vec *origin, struct native_sample *out);
void native_sample_target(struct target *target, range_vec *origin, struct native_sample *out);

// Adds `weight` to the name of each of the process's descriptors, or of its mapped files.
void native_count_descriptors(int dir, int weight, struct native_names *names);
void native_count_mappings(int dir, int weight, struct native_names *names);
struct native_name native_names_most(const struct native_names *names); // a NULL name if none
void native_names_deinit(struct native_names *names);
