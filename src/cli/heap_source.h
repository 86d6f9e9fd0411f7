// A TARGET operand that has a heap: a process, a dump, a .gcdump file or a saved table of types.
#pragma once

#include "base/graph.h"
#include "cli/flags.h"
#include "target/open.h"

struct heap_options {
    struct target_options target;
    const char *dac;
    bool eventpipe;       // even where ptrace is allowed
    bool force;           // even if memory may run out
    bool always_announce; // state the pause beforehand, however short
};

// clang-format off
#define HEAP_SOURCE_FLAGS(options)                                                                 \
    {"--dac", .value = "FILE", .help = "read .NET with FILE, the runtime's libmscordaccore.so",    \
     .text = &(options)->dac},                                                                     \
    {"--sysroot", .value = "DIR", .help = "read the target's files under DIR",                     \
     .text = &(options)->target.sysroot},                                                          \
    {"--eventpipe", .help = "ask the runtime for its heap: needs no ptrace, but forces a full GC", \
     .on = &(options)->eventpipe}
// clang-format on

// All zeroes can be closed.
struct heap_source {
    const char *name;
    const struct heap_options *options;
    int64_t pid;             // of a live process, else 0
    bool uses_eventpipe;     // and then there is no target
    struct target *target;   // of a process or a dump
    struct mapped_file file; // of any other kind
    bool announced;
};

// A file that is of no kind known here is opened as a target.
struct error *heap_source_open(const char *name, const struct heap_options *options,
                               struct heap_source *out);
void heap_source_close(struct heap_source *source);
bool heap_source_is_counters(const struct heap_source *source);
bool heap_source_is_tables(const struct heap_source *source);

// Fills an empty graph, whose lookups work until the source is closed. A process can be read again
// and again. Of several tables in one file, this reads the last.
struct error *heap_source_read(struct heap_source *source, struct graph *graph);
// The most memory that a live process's objects can take, without pausing it; 0 if unknown.
uint64_t heap_source_bound(int64_t pid);
