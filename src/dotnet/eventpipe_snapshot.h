// A live heap's graph through EventPipe, which needs no ptrace. It forces a full collection,
// and the target holds the whole snapshot in its own memory until that has ended.
// The graph has no field names, values or generations, and statics lack their class.
#pragma once

#include "base/graph.h"

struct eventpipe_plan {
    int64_t pid;
    uint64_t heap_bytes; // with garbage
    uint64_t memory;     // the most that the target will need on top of what it has
    uint64_t pause_ns;   // for a heap of small live objects, on an idle machine
    uint64_t headroom;   // how much more memory the target can have
    const char *limit;   // what sets the headroom: "its cgroup's limit"
};

// Asks the runtime for its heap's size, without pausing it.
struct error *eventpipe_snapshot_plan(int64_t pid, struct eventpipe_plan *out);
// Refuses a plan whose memory exceeds its headroom, unless `force`. Finishes the graph.
// A lost event is an error.
struct error *eventpipe_snapshot(const struct eventpipe_plan *plan, bool force,
                                 struct graph *graph);
