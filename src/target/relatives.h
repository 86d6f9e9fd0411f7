// The processes near a live one, and which of them hold the ends of a pipe. The rest of the system
// is never searched: on a large machine that takes seconds.
#pragma once

#include "target/target.h"

struct relatives {
    u64_vec pids; // the process, its descendants, its parent and that one's other descendants
    size_t own;   // how many of those are the process and its descendants
    bool has_all_own, has_all_others;
};

void relatives_find(int64_t pid, struct relatives *out);
void relatives_deinit(struct relatives *relatives);

// Appends the children of all of a process's threads. False if the kernel does not list them.
bool relatives_children(int64_t pid, u64_vec *out);

// Whether the process shows a way in which a descriptor could have left the family: a socket to
// send it over, or a child that has ended, as the first one does when a daemon is started.
bool relatives_may_have_passed_on(int64_t pid);

// Appends those that have the file, a pipe, open for reading or for writing. False if one that may
// have inherited it could not be examined.
bool relatives_holding(const struct relatives *relatives, uint64_t device, uint64_t inode,
                       bool for_writing, u64_vec *out);
