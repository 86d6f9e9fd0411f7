// The calls of malloc and its kin in a recording. What they call themselves is left out.
#pragma once

#include "query/ttd/functions.h"

enum heap_action {
    HEAP_ALLOC,
    HEAP_REALLOC,
    HEAP_FREE,
};

struct heap_call {
    enum heap_action action;
    const char *function;
    struct position start, end; // `end` is POSITION_END while it runs
    uint64_t address;           // that it gave, or freed; 0 after a failure
    uint64_t previous;          // that was given to realloc
    uint64_t size;
    uint64_t arguments[3];
    uint64_t return_address, sp;
    uint64_t number;
};

struct heap_listener {
    void *context;
    // Each may be NULL, and returns false to stop.
    bool (*begins)(const struct heap_call *call, void *context);
    bool (*ends)(const struct heap_call *call, void *context); // last, also those that never did
    bool (*system_call)(const struct hit *hit, void *context);
};

// `*found` says whether the program has any such functions.
struct error *heap_calls_scan(struct travel *travel, struct position from,
                              const struct heap_listener *listener, bool *found);
