// Pairs the returns of a search with their calls, by the stack pointer.
#pragma once

#include "base/map.h"
#include "runtime/puppet/hit.h"

struct open_call {
    uint64_t number, function, return_address;
    struct open_call *outer; // the one that jumped to this function, and returns with it
};

// All zeroes is an empty set.
struct open_calls {
    struct map by_place; // → struct open_call
    uint64_t count;
};

void open_calls_deinit(struct open_calls *calls);
// Both complete the hit.
void open_calls_enter(struct open_calls *calls, struct hit *call);
// False if no open call returns here. Sets *again if another does too.
bool open_calls_leave(struct open_calls *calls, struct hit *back, bool *again);
