// Which of an instruction's inputs a result came from.
#pragma once

#include "origin/operands.h"

// What is wanted of a sum.
enum pursuit {
    PURSUE_NUMBER,      // the largest part
    PURSUE_BAD_POINTER, // the part that spoils it
    PURSUE_POINTER,     // the pointer that an offset was added to
    PURSUE_INDEX,       // that offset
};

struct flow {
    enum {
        FLOW_COPIED,
        FLOW_COMPUTED,
        FLOW_CONSTANT,
        FLOW_ADDRESS, // of something static or on the stack
        FLOW_RETURN_ADDRESS,
        FLOW_FROM_OUTSIDE, // the kernel or the processor
    } kind;
    struct location from;
    struct location rival; // equally likely, if `from` turns out to be an index; or NOWHERE
    bool is_offset;        // `from` is no pointer, although the result was meant as one
};

// `to` is written by the instruction, and holds `value` afterwards.
struct flow machine_flow(const struct machine *machine, struct location to, uint64_t value,
                         enum pursuit pursuit);
// The same for the address that a memory operand touches.
struct flow machine_address_flow(const struct machine *machine, const ZydisDecodedOperand *operand,
                                 uint64_t touched, enum pursuit pursuit);
