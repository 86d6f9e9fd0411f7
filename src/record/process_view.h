// The recorded process as a target: its memory and modules as they are now, without a stop.
#pragma once

#include "format/trace_record.h"
#include "target/target.h"

struct target *process_view_create(int dir); // empty if the process has gone
// The address of a function that the module exports, or 0.
uint64_t process_view_function(struct target *view, const struct module *module, const char *name);

struct entering_call {
    uint64_t return_address, sp; // the latter as it is after the return
};

// What counts as being in a module.
struct activity {
    range_vec code;
    // Calls that entered it. It may have left one by a tail call, which is still its doing.
    VEC(struct entering_call) calls;
};

// Adds to `calls` the one that it finds.
bool process_view_shows(int dir, const struct cpu_state *threads, size_t count,
                        struct activity *activity);
