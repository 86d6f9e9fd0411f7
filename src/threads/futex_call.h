// The futex call in which a Linux thread sleeps.
#pragma once

#include "target/target.h"

struct futex_call {
    uint64_t address;
    uint32_t value;
    unsigned operation;
    bool private, timed;
};

// False for any other call.
bool futex_call_read(const struct target *target, const struct system_call *call,
                     struct futex_call *out);
bool futex_call_is_plain_wait(const struct futex_call *call);
