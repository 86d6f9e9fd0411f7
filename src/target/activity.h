// What the scheduler has counted for one thread of a running process. Reading it stops nothing.
#pragma once

#include "target/target.h"

struct activity {
    bool runnable;
    uint64_t cpu_ns;
    uint64_t sleeps, preemptions;
    uint64_t bytes; // read and written; 0 where the kernel keeps no count
};

// False if the thread is gone.
bool activity_read(int64_t pid, int64_t tid, struct activity *out);

// False only if the thread is seen to be in another call than `call`, or in none.
bool activity_may_be_in(int64_t pid, int64_t tid, const struct system_call *call);
