// A small x86-64 assembler for the few forms that the translator adds to the guest's own code.
// Nothing here changes the flags unless its name says so.
#pragma once

#include <string.h>

#include "runtime/abi.h"

// The caller has made sure of the room.
struct emitter {
    uint8_t *bytes;   // where we write
    uint64_t address; // the same place, as the guest sees it
};

enum opcode {
    OP_GROUP_ADD = 0x81,
    OP_STORE = 0x89,
    OP_STORE_CONSTANT = 0xc7,
    OP_LOAD = 0x8b,
    OP_LEA = 0x8d,
    OP_LOAD_BYTE = 0x0fb6,
    OP_LOOP = 0xe2,
    OP_JRCXZ = 0xe3,
    OP_JUMP_SHORT = 0xeb,
};

enum condition {
    CONDITION_CARRY = 2,
    CONDITION_ZERO = 4,
    CONDITION_NOT_ZERO = 5,
    CONDITION_ALWAYS = 16,
};

static inline void emit_bytes(struct emitter *e, const void *bytes, size_t size)
{
    uint8_t *place = e->bytes;
    e->bytes += size;
    e->address += size;
    memcpy(place, bytes, size);
}

#define EMIT(e, ...) emit_bytes(e, (const uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

static inline void emit_number(struct emitter *e, uint64_t value, size_t size)
{
    emit_bytes(e, &value, size);
}

void emit_padding(struct emitter *e, unsigned size); // no-ops

// The base may be NO_REGISTER.
static inline struct operand memory_at(unsigned base, int64_t displacement)
{
    return (struct operand){
        .displacement = displacement, .base = (uint8_t)base, .index = NO_REGISTER, .scale = 1};
}

static inline bool fits_32_bits(int64_t value)
{
    return value == (int32_t)value;
}

void emit_any_memory(struct emitter *e, unsigned opcode, bool wide, unsigned reg,
                     struct operand memory);

// `opcode reg, [memory]`. For opcodes that are groups, `reg` is the member's number.
// The displacement must fit in 32 bits. The commonest form, a word of the home, folds to one store.
__attribute__((always_inline)) static inline void
emit_memory(struct emitter *e, unsigned opcode, bool wide, unsigned reg, struct operand memory)
{
    if (memory.base != NO_REGISTER || memory.index != NO_REGISTER || memory.flags ||
        opcode > 0xff || !wide) {
        emit_any_memory(e, opcode, wide, reg, memory);
        return;
    }
    uint64_t head = (0x48 | reg >> 3 << 2) | opcode << 8 | ((reg & 7) << 3 | 4) << 16 | 0x25 << 24;
    emit_number(e, head | (uint64_t)memory.displacement << 32, 8);
}

void emit_move(struct emitter *e, enum gpr to, enum gpr from);
void emit_constant(struct emitter *e, enum gpr to, uint64_t value);
void emit_low_16_to_rcx(struct emitter *e, enum gpr from);
// `opcode reg, [address]` by the shortest way, for any address. May use `reg` to hold it.
void emit_load_from(struct emitter *e, unsigned opcode, enum gpr reg, struct operand memory);

// These return the place of the operand, for aim() or aim_short().
struct emitter emit_jump(struct emitter *e, enum condition condition);
struct emitter emit_short(struct emitter *e, enum opcode opcode);
bool within_reach(struct emitter operand, uint64_t target);
void aim(struct emitter operand, uint64_t target);
void aim_short(struct emitter operand, uint64_t target);
void emit_far_jump(struct emitter *e, uint64_t target);
