#include "translate/emit.h"

#include "base/common.h"

static void advance(struct emitter *e, size_t size)
{
    e->bytes += size;
    e->address += size;
}

void emit_padding(struct emitter *e, unsigned size)
{
    static const uint8_t no_ops[8][8] = {
        {0x90},
        {0x66, 0x90},
        {0x0f, 0x1f, 0x00},
        {0x0f, 0x1f, 0x40, 0x00},
        {0x0f, 0x1f, 0x44, 0x00, 0x00},
        {0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00},
        {0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00},
        {0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00},
    };
    for (unsigned part; size; size -= part) {
        part = MIN(size, 8);
        emit_bytes(e, no_ops[part - 1], part);
    }
}

static unsigned high_bit(unsigned reg)
{
    return reg != NO_REGISTER && reg >= R8;
}

static void emit_opcode(struct emitter *e, unsigned opcode, bool wide, unsigned reg,
                        struct operand memory)
{
    if (memory.flags & (OPERAND_FS | OPERAND_GS))
        EMIT(e, memory.flags & OPERAND_FS ? 0x64 : 0x65);
    if (memory.flags & OPERAND_32_BIT)
        EMIT(e, 0x67);
    unsigned rex =
        wide << 3 | high_bit(reg) << 2 | high_bit(memory.index) << 1 | high_bit(memory.base);
    if (rex)
        emit_number(e, 0x40 | rex, 1);
    if (opcode > 0xff)
        emit_number(e, opcode >> 8, 1);
    emit_number(e, opcode, 1);
}

void emit_any_memory(struct emitter *e, unsigned opcode, bool wide, unsigned reg,
                     struct operand memory)
{
    enum {
        USES_SIB = 4,
        NO_INDEX = 4,
        NO_BASE = 5
    };
    int64_t displacement = memory.displacement;
    ASSERT(fits_32_bits(displacement) || memory.flags & OPERAND_32_BIT);
    emit_opcode(e, opcode, wide, reg, memory);

    bool has_base = memory.base != NO_REGISTER, has_index = memory.index != NO_REGISTER;
    unsigned base = has_base ? memory.base & 7 : NO_BASE, size = 4;
    if (has_base && displacement == (int8_t)displacement)
        size = displacement || base == NO_BASE;
    unsigned mod = !has_base ? 0 : size == 4 ? 2 : size;
    bool sib = !has_base || has_index || base == USES_SIB;
    emit_number(e, mod << 6 | (reg & 7) << 3 | (sib ? USES_SIB : base), 1);
    if (sib)
        emit_number(e,
                    __builtin_ctz(memory.scale) << 6 |
                        (has_index ? memory.index & 7 : NO_INDEX) << 3 | base,
                    1);
    emit_number(e, displacement, size);
}

static void emit_registers(struct emitter *e, unsigned opcode, bool wide, enum gpr reg, enum gpr rm)
{
    emit_opcode(e, opcode, wide, reg, memory_at(rm, 0));
    emit_number(e, 0xc0 | (reg & 7) << 3 | (rm & 7), 1);
}

void emit_move(struct emitter *e, enum gpr to, enum gpr from)
{
    if (to != from)
        emit_registers(e, OP_LOAD, true, to, from);
}

void emit_low_16_to_rcx(struct emitter *e, enum gpr from)
{
    emit_registers(e, 0x0fb7, false, RCX, from);
}

void emit_constant(struct emitter *e, enum gpr to, uint64_t value)
{
    bool wide = value > UINT32_MAX;
    emit_opcode(e, 0xb8 | (to & 7), wide, 0, memory_at(to, 0));
    emit_number(e, value, wide ? 8 : 4);
}

void emit_load_from(struct emitter *e, unsigned opcode, enum gpr reg, struct operand memory)
{
    uint64_t address = memory.displacement;
    if (fits_32_bits(memory.displacement) || memory.flags & OPERAND_32_BIT) {
        emit_memory(e, opcode, true, reg, memory);
    } else if (fits_32_bits((int64_t)(address - e->address - 16)) &&
               fits_32_bits((int64_t)(address - e->address))) {
        emit_opcode(e, opcode, true, reg, memory);
        emit_number(e, (reg & 7) << 3 | 5, 1);
        emit_number(e, address - e->address - 4, 4);
    } else {
        emit_constant(e, reg, address);
        memory.base = reg;
        memory.displacement = 0;
        emit_memory(e, opcode, true, reg, memory);
    }
}

struct emitter emit_jump(struct emitter *e, enum condition condition)
{
    if (condition == CONDITION_ALWAYS)
        EMIT(e, 0xe9);
    else
        EMIT(e, 0x0f, (uint8_t)(0x80 | condition));
    struct emitter operand = *e;
    advance(e, 4);
    return operand;
}

struct emitter emit_short(struct emitter *e, enum opcode opcode)
{
    emit_number(e, opcode, 1);
    struct emitter operand = *e;
    advance(e, 1);
    return operand;
}

bool within_reach(struct emitter operand, uint64_t target)
{
    return fits_32_bits((int64_t)(target - operand.address - 4));
}

void aim(struct emitter operand, uint64_t target)
{
    ASSERT(within_reach(operand, target));
    emit_number(&operand, target - operand.address - 4, 4);
}

void aim_short(struct emitter operand, uint64_t target)
{
    int64_t distance = (int64_t)(target - operand.address - 1);
    ASSERT(distance == (int8_t)distance);
    emit_number(&operand, distance, 1);
}

void emit_far_jump(struct emitter *e, uint64_t target)
{
    unsigned gap = -(e->address + 6) % 8; // the guest may have alignment checking on
    EMIT(e, 0xff, 0x25, (uint8_t)gap, 0, 0, 0);
    advance(e, gap);
    emit_number(e, target, 8);
}
