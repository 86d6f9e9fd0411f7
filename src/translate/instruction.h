// One decoded guest instruction, and what the translator needs to know about it.
#pragma once

#include <Zydis/Zydis.h>

#include "runtime/abi.h"
#include "translate/features.h"

enum instruction_kind {
    INSTRUCTION_PLAIN, // copied
    INSTRUCTION_BRANCH,
    INSTRUCTION_SHORT_BRANCH, // loop and jrcxz, which have no long form
    INSTRUCTION_JUMP,
    INSTRUCTION_CALL,
    INSTRUCTION_INDIRECT_JUMP,
    INSTRUCTION_INDIRECT_CALL,
    INSTRUCTION_RETURN,
    INSTRUCTION_SYSCALL,
    INSTRUCTION_CPUID,
    INSTRUCTION_IRET,
    INSTRUCTION_INPUT,       // its result differs from run to run
    INSTRUCTION_X87_STATE,   // so does its output, but it has an effect that replay needs too
    INSTRUCTION_TRANSACTION, // xbegin, which always aborts here
    INSTRUCTION_TRAP,        // raises a signal after it has run
    INSTRUCTION_FAULT,       // always faults
    INSTRUCTION_INVALID,
    INSTRUCTION_UNKNOWN, // perhaps newer than the decoder
    INSTRUCTION_32_BIT,
};

// How an instruction just before a branch lets a flag-changing counter update go unnoticed.
enum flag_cover {
    COVER_NONE,
    COVER_BUT_CARRY, // overwrites every arithmetic flag but carry, and cannot fault
    COVER_ALL,
    COVER_REPEATABLE, // overwrites them all and may fault, but can be run twice
};

// What follows from an instruction's head: its bytes before any displacement or immediate.
struct shape {
    uint8_t length, kind, cover, opcode;
    uint8_t rip_offset;  // of a rip-relative displacement, or 0
    uint8_t target_size; // of a direct branch's last field, or 0
    bool narrow;         // addresses have 32 bits
    bool scatters;
    bool repeats;    // movs, cmps or stos, whose count says how long it may take
    uint8_t feature; // one more than its bit in a feature_set, or 0
};

struct instruction {
    uint64_t pc, target; // the target of a direct branch
    const uint8_t *bytes;
    unsigned length;
    enum instruction_kind kind;
    struct shape shape;
    bool skimmed; // the rest is not filled in; see instruction_in_full()
    ZydisDecodedInstruction decoded;
    ZydisDecoderContext context;
};

// A few thousand heads make up nearly all code, so the decoder's answers are worth remembering.
// Starts as zeroes.
struct shape_memo {
    struct known_head {
        uint64_t key;
        struct shape shape;
    } heads[1 << 13];
};

// False if the instruction needs more than `available` bytes. `bytes` must outlive it.
bool instruction_decode(uint64_t pc, const uint8_t *bytes, size_t available,
                        struct instruction *out);
// The same, but many times faster, as it may leave the instruction `skimmed`.
bool instruction_skim(struct shape_memo *memo, uint64_t pc, const uint8_t *bytes, size_t available,
                      struct instruction *out);
const struct instruction *instruction_in_full(const struct instruction *instruction,
                                              struct instruction *storage);
// Of one that is not skimmed. They cost as much to decode as the rest, and few are needed.
unsigned instruction_operands(const struct instruction *instruction,
                              ZydisDecodedOperand out[ZYDIS_MAX_OPERAND_COUNT]);

// The software clock ticks on backward jumps and branches, taken or not, and on every indirect
// jump, call and return. A direct call ticks only if it goes a short way back, as in a loop that
// pops its return address: the others are too many to pay for. Traces depend on this rule.
#define FARTHEST_TICKING_CALL 256
bool instruction_ticks(const struct instruction *instruction);
bool instruction_falls_through(const struct instruction *instruction); // calls count

// newer.c
// Returns the instruction's set and fills in an older one to decode instead; NULL if there is none.
const char *instruction_stand_in(const uint8_t *bytes, size_t available,
                                 uint8_t out[ZYDIS_MAX_INSTRUCTION_LENGTH]);

// operands.c
// The address that a rip-relative operand names.
bool instruction_rip_operand(const struct instruction *instruction, uint64_t *address);
// The memory that it reads or writes, the stack included, in terms of the registers before it.
unsigned instruction_accesses(const struct instruction *instruction,
                              struct operand out[MAX_OPERANDS]);
// Where an indirect jump or call finds its target: a register, else NO_REGISTER and memory.
unsigned instruction_branch_source(const struct instruction *instruction, struct operand *memory);
// A bit for each general register that it names, or only for those that it writes.
uint16_t instruction_registers(const struct instruction *instruction, bool only_written);

// The same instruction with its memory operand replaced by [base], where base is rbx, rsi or rdi.
// Returns the length.
unsigned instruction_rebase(const struct instruction *instruction, enum gpr base,
                            uint8_t out[ZYDIS_MAX_INSTRUCTION_LENGTH]);
