#include "locks/d/assembler.h"

void d_emit(struct d_assembler *out, int code, int to, int from, int offset, int32_t constant)
{
    if (!out->unreachable && out->code.count <= D_MAX_INSTRUCTIONS)
        vec_push(&out->code, (struct bpf_insn){(uint8_t)code, (unsigned)to & 15U,
                                               (unsigned)from & 15U, (int16_t)offset, constant});
}

void d_alu(struct d_assembler *out, int op, int to, int from)
{
    d_emit(out, BPF_ALU64 | op | BPF_X, to, from, 0, 0);
}

void d_alu_constant(struct d_assembler *out, int op, int to, int32_t constant)
{
    d_emit(out, BPF_ALU64 | op, to, 0, 0, constant);
}

static void set_wide(struct d_assembler *out, int to, int how, uint64_t value)
{
    d_emit(out, BPF_DW | BPF_IMM, to, how, 0, (int32_t)value);
    d_emit(out, 0, 0, 0, 0, (int32_t)(value >> 32));
}

void d_set(struct d_assembler *out, int to, uint64_t value)
{
    if ((int64_t)value == (int32_t)value)
        d_alu_constant(out, BPF_MOV, to, (int32_t)value);
    else
        set_wide(out, to, 0, value);
}

void d_point(struct d_assembler *out, int to, int base, int offset)
{
    d_alu(out, BPF_MOV, to, base);
    d_alu_constant(out, BPF_ADD, to, offset);
}

void d_set_map(struct d_assembler *out, int to, int how, size_t index)
{
    set_wide(out, to, how, index);
}

void d_load(struct d_assembler *out, int to, int base, int offset)
{
    d_emit(out, BPF_LDX | BPF_MEM | BPF_DW, to, base, offset, 0);
}

void d_store(struct d_assembler *out, int base, int offset, int from)
{
    d_emit(out, BPF_STX | BPF_MEM | BPF_DW, base, from, offset, 0);
}

void d_store_constant(struct d_assembler *out, int size, int base, int offset, int32_t constant)
{
    d_emit(out, BPF_ST | BPF_MEM | size, base, 0, offset, constant);
}

void d_atomic(struct d_assembler *out, int op, int base, int offset, int from)
{
    d_emit(out, BPF_STX | BPF_ATOMIC | BPF_DW, base, from, offset, op);
}

void d_call(struct d_assembler *out, enum bpf_func_id helper)
{
    d_emit(out, BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

void d_return(struct d_assembler *out)
{
    d_set(out, R0, 0);
    d_emit(out, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

static void emit_jump(struct d_assembler *out, int op, int left, int right, int32_t constant,
                      struct d_label *label)
{
    size_t count = out->code.count;
    d_emit(out, BPF_JMP | op, left, right, (int)label->last_jump, constant);
    if (out->code.count > count)
        label->last_jump = out->code.count;
}

void d_jump(struct d_assembler *out, struct d_label *label)
{
    emit_jump(out, BPF_JA, 0, 0, 0, label);
    out->unreachable = true;
}

void d_jump_if(struct d_assembler *out, int left, int op, int32_t right, struct d_label *label)
{
    emit_jump(out, op, left, 0, right, label);
}

void d_jump_if_register(struct d_assembler *out, int left, int op, int right, struct d_label *label)
{
    emit_jump(out, op | BPF_X, left, right, 0, label);
}

void d_bind(struct d_assembler *out, struct d_label *label)
{
    while (label->last_jump) {
        struct bpf_insn *jump = &out->code.items[label->last_jump - 1];
        size_t distance = out->code.count - label->last_jump;
        label->last_jump = (uint16_t)jump->off;
        jump->off = (int16_t)distance;
        out->unreachable = false;
    }
}
