// How a run of 32-bit x86 code lays out its frame, as PDB and Breakpad files record it.
#pragma once

#include "base/vec.h"

struct frame_data {
    uint32_t rva, size;
    uint32_t locals, parameters, saved_registers; // bytes
    uint32_t prologue;                            // bytes of code
    const char *program; // postfix assignments that give the caller's registers; or NULL
    bool has_ebp_frame;  // without a program: EBP points to the frame
    bool saves_ebp;      // without a program: EBP is among the saved registers
};

typedef VEC(struct frame_data) frame_data_vec;

void frame_data_sort(frame_data_vec *table);
// The narrowest record that covers the address, those with a program first; or NULL.
const struct frame_data *frame_data_find(const frame_data_vec *table, uint32_t rva);
