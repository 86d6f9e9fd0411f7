// What the scheduler has counted for one thread of a running process. Reading it stops nothing.
#pragma once

#include "target/target.h"

enum {
    RESUMING_CPU_NS = 2 * 1000 * 1000, // more than going back into an interrupted wait can take
    SETTLE_LIMIT_NS = 2000 * 1000 * 1000,
};

struct activity {
    bool runnable;
    uint64_t cpu_ns;
    uint64_t sleeps, preemptions;
    uint64_t bytes; // read and written; 0 where the kernel keeps no count
};

// False if the thread is gone.
bool activity_read(int64_t pid, int64_t tid, struct activity *out);

// The same, once a sleeper that our stop has woken is back in its wait, or has done more than that.
bool activity_settle(int64_t pid, int64_t tid, uint64_t deadline, struct activity *out);

// False only if the thread is seen to be in another call than `call`, or in none.
bool activity_may_be_in(int64_t pid, int64_t tid, const struct system_call *call);

struct sleeper {
    int64_t pid, tid;
    struct system_call call;
};

// Whether the threads all sleep in their calls through the same tenth of a second.
bool activity_all_asleep(const struct sleeper *sleepers, size_t count);
