// The page of code that a module's traps call. See traps.h.
#pragma once

#include "runtime/abi.h"

enum {
    TRAP_STACK_SIZE = 88 // while it waits, its own return address included
};

// `text` is what to discard when no recorder answers. A trap that is no entry stands in for an
// empty function.
void trap_code_make(uint8_t page[GUEST_PAGE], struct span text, uint32_t nonce, bool is_entry);
