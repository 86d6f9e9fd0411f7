// Running and stepping through a recording the way gdb expects a process to.
#pragma once

#include "replay/gdb/retrace.h"

struct resumption {
    bool backwards, steps;
    bool alone;                      // gdb holds the other threads, and accepts no stop of theirs
    int64_t thread;                  // that steps, or runs alone
    uint64_t range_start, range_end; // a step goes on while it is in here
};

enum halt_kind {
    HALT_STEPPED,
    HALT_BREAKPOINT,
    HALT_WATCHPOINT,
    HALT_SIGNAL,
    HALT_CALL, // before a system call
    HALT_RETURN,
    HALT_IMAGE,  // just across an exec or a gap
    HALT_EDGE,   // of the history
    HALT_STUCK,  // the thread that steps alone runs no further, so nothing has moved
    HALT_PLACED, // for no reason of the program's
    HALT_INTERRUPTED,
};

struct halt {
    enum halt_kind kind;
    int64_t thread;     // 0 for the one that runs
    struct watch watch; // of HALT_WATCHPOINT
    struct traced_signal signal;
    uint64_t call_number;
};

// gdb passes a breakpoint by stepping one thread alone, but in a recording others may run during
// that step. Their stops are owed, and are found by starting the next run where the step began.
struct lone_step {
    int64_t thread; // or 0
    bool backwards, is_owed;
    struct position from, to;
};

struct motion {
    struct timeline *timeline;
    struct retrace retrace; // settle it before using the timeline
    VEC(struct watch) watches;
    uint64_t passed_signals; // bit n - 1: signal n is no reason to stop
    bool catches_calls;
    u64_vec caught_calls; // the numbers of those system calls, or none for all
    // Private.
    bool at_reported_signal, at_reported_call;
    struct lone_step lone;
};

void motion_deinit(struct motion *motion);
struct error *motion_resume(struct motion *motion, const struct resumption *how, struct halt *out);
void motion_forget(struct motion *motion); // after something else has moved the timeline
// To the last position at which the program still exists, if the timeline is beyond that.
struct error *motion_stay_inside(struct motion *motion);
