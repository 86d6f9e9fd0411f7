// The runtime's memory in a process that has left the runtime. A recorder takes it out as it
// detaches. It stays in a forked child, and after a recorder was killed, until the next attach.
#pragma once

#include "record/hold.h"

enum leftovers {
    LEFTOVERS_NONE,
    LEFTOVERS_IN_USE,   // a thread is finishing a call there, natively; recording can go on beside
    LEFTOVERS_LEAVING,  // some threads run natively, and others are about to
    LEFTOVERS_ORPHANED, // threads have yet to notice that their recorder is gone
    LEFTOVERS_RECORDED, // another recorder is at work
};

// Without a stop, so only the last answer can be relied on.
bool leftovers_are_recorded(int dir, pid_t pid);
// Also without a stop: how many runtimes a call is being finished in, and how many others there
// are.
struct leftover_count {
    unsigned busy, idle;
};
struct leftover_count leftovers_count(int dir, pid_t pid);
// Removes what it can, from a process whose threads are captured, and tells what remains.
// Orphans are woken, so that they leave once they are let go.
enum leftovers leftovers_remove(struct held_process *hold);
