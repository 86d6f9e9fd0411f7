// Follows a value back through a recording, one write at a time.
#pragma once

#include "origin/sleuth.h"

enum hop_kind {
    HOP_INSTRUCTION, // see `flow`
    HOP_KERNEL,      // in a system call, or for a signal
    HOP_OTHER_PROCESS,
    HOP_MAPPED,  // never written since
    HOP_INITIAL, // as the recording, or its stretch, began
    HOP_LOST,
};

// One write. The sleuth stands before it, unless it is HOP_INITIAL or HOP_LOST.
struct hop {
    enum hop_kind kind;
    struct location to; // the part of the value that it wrote
    uint64_t value, old_value;
    struct span access; // all of a write to memory
    struct flow flow;
    bool looped; // the same instructions updated it before, and are passed over from here on
};

// A store that the trail keeps coming back to.
struct loop {
    uint64_t pc, address;
    bool only_copies; // so a write that changes the value is no part of it
};

struct trail {
    struct sleuth *sleuth;
    // The value is here, just before this position.
    struct position position;
    int64_t thread_id;
    struct location location; // NOWHERE once the trail has ended
    uint64_t value;
    enum pursuit pursuit;

    uint64_t reader_pc;
    unsigned changes; // how many hops have computed a new value

    struct map stores;  // pc and address → one more than `changes` when it was met
    struct map updates; // of registers: pc → how often it has been met
    VEC(struct loop) passed_over;
    VEC(struct loop) copies; // every store since the value last changed
    bool skips_updates;      // of the register
};

// Starts from an input of the instruction that the sleuth stands before.
struct error *trail_start(struct trail *trail, struct sleuth *sleuth, struct flow flow,
                          enum pursuit pursuit);
void trail_deinit(struct trail *trail);
struct error *trail_next(struct trail *trail, struct hop *out);

// Between the trail's own files. Finds the instruction that last wrote the trail's register.
struct error *trail_find_register_write(struct trail *trail, enum hop_kind *kind);
// trail_loop.c
bool trail_note_store(struct trail *trail, uint64_t pc);      // true if it computes in a loop
bool trail_wants_store(const struct hit *hit, void *context); // an `accept`, for the trail
// Corrects what a search with that has found.
struct error *trail_settle_loop(struct trail *trail, struct whole_hit *found);
// Moves the trail to before a loop that only hands the value round, if it is in one.
struct error *trail_leave_circle(struct trail *trail);
