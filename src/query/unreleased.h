// What a recorded program acquired and never released, by calling stack.
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/stack.h"
#include "base/vec.h"
#include "format/position.h"

enum release_verdict {
    RELEASE_INCONCLUSIVE,
    RELEASE_NO_LEAK,
    RELEASE_MEMORY_LEAK,
    RELEASE_DESCRIPTOR_LEAK,
};

enum holding {
    HOLDING_LOST, // memory that nothing points to any more
    HOLDING_DESCRIPTOR,
    HOLDING_REACHABLE, // memory that the program could still free
};

struct unreleased_group {
    enum holding holding;
    uint64_t count, bytes;
    uint64_t lost_count, lost_bytes; // of those; one is enough to make the group HOLDING_LOST
    const char *acquirer;            // "malloc", "socket"
    const char *example;             // a descriptor's path, or NULL
    uint64_t first_item;             // its address or descriptor
    struct position first, last;     // when they were acquired
    struct stack stack;
};

struct unreleased {
    enum release_verdict verdict;
    const char *reason;
    VEC(struct unreleased_group) groups; // worst first
    uint64_t allocations, descriptors;   // acquired in all
    bool program_ended;
    string_vec notes;
    struct arena arena;
    struct travel *travel; // owns the frames' strings
};

struct target;
struct symbol_options;

// These exist only where there is a recorder. `target` is a recording, and outlives the result.
struct error *unreleased_find(struct target *target, const struct symbol_options *options,
                              struct unreleased *out);
void unreleased_deinit(struct unreleased *unreleased);
