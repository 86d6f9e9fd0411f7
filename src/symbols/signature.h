// Where an x86-64 function's parameters are at its first instruction, and its result on return.
#pragma once

#include "symbols/variables.h"

enum {
    DWARF_XMM0 = 17,
    UNUSED_WORD = UINT8_MAX,
};

struct passing {
    const char *name; // or NULL
    const struct type *type;
    enum {
        PASSED_NOWHERE, // `constant` says what is known of it
        PASSED_IN_REGISTERS,
        PASSED_ON_STACK,
    } how;
    bool by_address;      // what is passed is the object's address
    uint8_t registers[2]; // for each 8 bytes, by DWARF number
    uint64_t offset;      // from the stack pointer
    struct place constant;
};

struct signature {
    VEC(struct passing) parameters;
    struct passing result; // its type is NULL if the language's convention is not known
    bool is_variadic;
    unsigned general_used; // of general_arguments
};

extern const uint8_t general_arguments[6]; // the registers, in order

// False without debug information. The caller releases `parameters`.
bool variables_signature(struct variables *variables, uint64_t function, struct signature *out);
