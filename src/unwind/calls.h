// What the machine code says about a supposed return address. Private to src/unwind.
#pragma once

#include "unwind/walker.h"

enum call_kind {
    CALL_NONE,
    CALL_UNREADABLE, // the evidence lacks the code
    CALL_INDIRECT,
    CALL_DIRECT,
};

struct code_site {
    enum code_kind code;
    enum call_kind call;   // the instruction that ends here
    uint64_t destination;  // of a direct call; of an indirect one, the likely one or 0
    bool is_signal_return; // the trampoline that a handler returns to starts here
};

const struct code_site *calls_site(struct walker *walker, uint64_t address);

enum call_verdict {
    CALL_MISSES,
    CALL_MAY_REACH,
    CALL_REACHES, // directly, through a PLT entry or by tail calls
};

// Whether the call before `return_address` leads to the function that `callee` is in.
enum call_verdict calls_verdict(struct walker *walker, uint64_t return_address,
                                const struct walk_frame *callee);

// How many bytes the frame's prologue is known to have set aside for locals; 0 if that is unclear.
uint64_t calls_least_frame_size(struct walker *walker, const struct walk_frame *frame);
