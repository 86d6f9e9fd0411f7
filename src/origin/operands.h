// What one x86-64 instruction reads and writes.
#pragma once

#include <Zydis/Zydis.h>

#include "replay/timeline.h"
#include "runtime/lanes.h"

// A value that is followed has up to 8 bytes; a whole operand may have more.
struct location {
    enum {
        NOWHERE,
        IN_REGISTER,
        IN_VECTOR,
        IN_MEMORY
    } kind;
    unsigned number; // of the register
    uint64_t at;     // the address, or the offset in the register
    unsigned size;
};

struct decoded {
    uint64_t pc;
    ZydisDecodedInstruction instruction; // its length is 0 if there is no valid one
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

// A thread before an instruction. Memory is read where the timeline stands.
struct machine {
    struct timeline *timeline;
    struct cpu_state cpu;
    struct packed_vectors vectors;
    struct decoded code;
};

void decode(uint64_t pc, const uint8_t *bytes, size_t size, struct decoded *out);
bool decoded_is(const struct decoded *code, ZydisInstructionCategory category);
// The part of a register's location that it writes; NOWHERE if none.
struct location decoded_writes(const struct decoded *code, struct location location);
// Whether it works on that register's old value, as an increment does.
bool decoded_updates(const struct decoded *code, struct location location);

// The memory operand of a gather or a scatter, or NULL.
const ZydisDecodedOperand *decoded_scattered(const struct decoded *code);

struct location register_location(ZydisRegister name);

static inline struct location in_register(unsigned number)
{
    return (struct location){IN_REGISTER, number, 0, 8};
}

uint64_t machine_value(const struct machine *machine, struct location location);
bool machine_maps(const struct machine *machine, uint64_t address);
// NOWHERE unless it is memory, or a general or vector register.
struct location machine_operand(const struct machine *machine, const ZydisDecodedOperand *operand);

// Of a gather or a scatter.
struct lanes {
    unsigned count, size, index_size;
    uint64_t chosen; // a bit for each
    uint64_t address[MOST_LANES];
};

struct lanes machine_lanes(const struct machine *machine, const ZydisDecodedOperand *operand);
// The last chosen one that covers the address, else `count`.
unsigned lanes_find(const struct lanes *lanes, uint64_t address);

// The memory operand that covers the address, or NULL.
const ZydisDecodedOperand *machine_operand_at(const struct machine *machine, uint64_t address,
                                              bool written);
