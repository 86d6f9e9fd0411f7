// Writes BPF instructions. Jumps go only forwards, and code that none reaches is left out,
// because the verifier refuses it.
#pragma once

#include <linux/bpf.h>

#include "base/vec.h"

enum d_register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R_CONTEXT, // the hook's arguments
    R_CPU,     // this CPU's struct d_cpu
    R_SHARED,  // the struct d_shared
    R_KEPT,    // free, and survives calls
    R_STACK,
};

typedef VEC(struct bpf_insn) d_instructions;

// All zeroes is a label that nothing jumps to yet.
struct d_label {
    size_t last_jump; // index + 1; each jump's offset leads to the one before
};

struct d_assembler {
    d_instructions code;
    bool unreachable;
};

enum {
    D_MAX_INSTRUCTIONS = INT16_MAX
}; // beyond this, the code is not valid

void d_emit(struct d_assembler *out, int code, int to, int from, int offset, int32_t constant);
void d_alu(struct d_assembler *out, int op, int to, int from);
void d_alu_constant(struct d_assembler *out, int op, int to, int32_t constant);
void d_set(struct d_assembler *out, int to, uint64_t value);
void d_point(struct d_assembler *out, int to, int base, int offset);
// A map by its index, which the loader replaces. `how` is BPF_PSEUDO_MAP_FD or _VALUE.
void d_set_map(struct d_assembler *out, int to, int how, size_t index);
void d_load(struct d_assembler *out, int to, int base, int offset);
void d_store(struct d_assembler *out, int base, int offset, int from);
void d_store_constant(struct d_assembler *out, int size, int base, int offset, int32_t constant);
void d_atomic(struct d_assembler *out, int op, int base, int offset, int from);
void d_call(struct d_assembler *out, enum bpf_func_id helper);
void d_return(struct d_assembler *out);

void d_jump(struct d_assembler *out, struct d_label *label);
void d_jump_if(struct d_assembler *out, int left, int op, int32_t right, struct d_label *label);
void d_jump_if_register(struct d_assembler *out, int left, int op, int right,
                        struct d_label *label);
void d_bind(struct d_assembler *out, struct d_label *label);
