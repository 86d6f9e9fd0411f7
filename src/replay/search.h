// What to look for in a recording.
#pragma once

#include "runtime/puppet/hit.h"

enum {
    SEARCH_MOST_WATCHES = 64 // that are not ACCESS_EXECUTE alone
};

// All of it is borrowed for as long as the search runs.
struct search {
    const struct watch *watches;
    size_t watch_count;
    const uint64_t *functions; // entry addresses: each call, and its return, is a hit
    size_t function_count;
    int64_t stepped_thread; // an OS id: each instruction of that thread is a hit. Slow.
    bool system_calls;      // each one that returned is a hit, vDSO functions included
    bool with_state;        // calls, returns and system calls always have theirs
    // Unless NULL, a hit counts only if this agrees; returns are not asked about. It may be
    // called from several threads at once, in any order, and more than once for a hit.
    bool (*accept)(const struct hit *hit, void *context);
    void *context;
};
