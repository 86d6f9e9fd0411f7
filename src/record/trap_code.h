// The page of code that a module's traps call. See traps.h.
#pragma once

#include "runtime/abi.h"

// What it has on the stack while it waits.
struct trap_frame {
    uint64_t r12, rbx, r11, r10, rdi, rsi, rdx, rcx, rax, flags, site;
};

// Whether the code at this offset has a whole frame.
bool trap_code_has_saved(uint64_t offset);
// `text` is what to discard when no recorder answers. A trap that is no entry stands in for an
// empty function.
void trap_code_make(uint8_t page[GUEST_PAGE], struct span text, uint32_t nonce, bool is_entry);
// Whether it is such a page, and for which code.
bool trap_code_recognise(const uint8_t page[GUEST_PAGE], struct span *text);
