// The result of tracing locks: each contended lock, worst first, with its waiters and holders.
#pragma once

#include "base/stack.h"
#include "base/vec.h"
#include "locks/ledger.h"

// One stack that waited for a lock, or that held it while others waited.
struct lock_party {
    struct stack stack; // kernel frames, then user frames; empty if it was lost or not seen
    enum lock_role role;
    struct lock_times times;
};

typedef VEC(struct lock_party) party_vec;

struct contended_lock {
    const char *name; // or NULL
    uint64_t address;
    enum lock_kind kind;
    uint32_t pid;        // the one process that waited for it; 0 if there were several
    const char *process; // its name, or NULL
    struct lock_times waits, holds;
    party_vec waiters, holders;
};

struct contention {
    uint64_t duration_ns;
    uint64_t wait_ns;  // for all the locks that pass the filter
    size_t lock_count; // of those, listed or not
    uint64_t lost_events, lost_stacks;
    bool by_hold_time;
    VEC(struct contended_lock) locks;
    string_vec notes;
    struct arena arena;
};

void contention_deinit(struct contention *contention);

struct contention_filter {
    string_vec locks; // names with wildcards, or addresses; none means all
    uint64_t top;     // how many locks to list; 0 means all
    uint64_t stacks;  // how many waiters, and holders, for each; 0 means all
    bool by_hold_time;
};

struct lock_names;

// Fills in the locks and their sums. The frames last as long as the sources of `names`.
void contention_rank(const struct ledger *ledger, const struct contention_filter *filter,
                     struct lock_names *names, struct contention *out);

const char *lock_kind_name(enum lock_kind kind); // "mutex", both in the kernel and outside
