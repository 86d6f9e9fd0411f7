// Quick steps backwards. gdb goes back a line by single instructions, and after each looks only at
// the general registers, the code and the stack. One pass notes those for the stretch just behind
// the timeline, which then stays where it is until something else is wanted.
#pragma once

#include "replay/timeline.h"

struct retrace_step {
    struct position position;
    struct cpu_state cpu;
};

struct retrace {
    struct timeline *timeline;
    // Private.
    int64_t thread;
    struct position end; // where the timeline stood when this was last true
    struct watch stack;
    VEC(struct retrace_step) steps;
    VEC(struct hit) writes; // to the stack
    size_t behind;          // how many steps the timeline has yet to go back
};

void retrace_deinit(struct retrace *retrace);
// *stepped is false where the timeline must do it, as across a system call or a switch of threads.
struct error *retrace_step_back(struct retrace *retrace, int64_t thread, bool *stepped);
const struct cpu_state *
retrace_registers(const struct retrace *retrace); // NULL if the timeline is there
size_t retrace_read(struct retrace *retrace, uint64_t address, void *out,
                    size_t size); // as timeline_read
struct error *
retrace_settle(struct retrace *retrace); // brings the timeline to where the steps have led
