// Names for the locks and stacks in a ledger, whether of the kernel or of a process.
#pragma once

#include "locks/kernel_names.h"
#include "locks/ledger.h"
#include "locks/user_stacks.h"

struct lock_names {
    struct tracer *tracer;
    struct images *images;
    struct user_stacks *user_stacks;
    struct kernel_names *kernel;
};

// The variable or the field that is the waiter's lock, which the caller frees; or NULL.
char *lock_names_lock(struct lock_names *names, const struct ledger_entry *waiter);

// Whether this waiter shows which field a kernel lock is. Others of the same lock may not.
bool lock_names_tells(struct lock_names *names, const struct ledger_entry *waiter);

// From the caller of the locking code outwards.
struct stack lock_names_stack(struct lock_names *names, const struct site *site,
                              struct arena *arena);
