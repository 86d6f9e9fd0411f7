// Takes a thread at a function's first instruction back to before it called that function.
#pragma once

#include "record/tracee.h"

enum {
    SHORTEST_CALL = 2,
    LONGEST_CALL = 8,
};

// Only if making the call again would lead to the very same state; so not after a tail call.
bool call_site_rewind(const struct tracee *thread, struct user_regs_struct *regs);
