// Runs ARM64 integer instructions on registers of which only some are known.
#pragma once

#include "base/common.h"

enum {
    A64_LAST_SCRATCH = 18,
    A64_FIRST_KEPT = 19, // by a call, up to x28
    A64_KEPT_COUNT = 10,
};

enum a64_trust {
    A64_UNKNOWN, // the bits are a serial number, which copies of the value share
    A64_GUESSED, // such as it might have been: in another round of a loop, or on another path
    A64_LOADED,  // from memory as it was at the end, which it need not have been then
    A64_SURE,
};

struct a64_value {
    uint64_t bits;
    enum a64_trust trust;
    uint64_t sources; // a bit for each word of memory that it was reckoned from; words share bits
};

struct a64_cpu {
    struct a64_value x[32]; // the last is the stack pointer
    struct a64_value flags; // N, Z, C and V, from bit 3 down
    uint64_t pc, serial;
    bool is_ordered; // the store in progress, as those to locks are
    uint64_t task, per_cpu_offset;
};

struct a64_memory {
    struct a64_value (*load)(struct a64_memory *memory, uint64_t address, unsigned size);
    void (*store)(struct a64_memory *memory, struct a64_cpu *cpu, uint64_t address, unsigned size,
                  struct a64_value value);
};

static inline struct a64_value a64_sure(uint64_t bits)
{
    return (struct a64_value){bits, A64_SURE, 0};
}

static inline struct a64_value a64_at_most(struct a64_value value, enum a64_trust trust)
{
    return (struct a64_value){value.bits, MIN(value.trust, trust), value.sources};
}

static inline uint64_t a64_low_bytes(uint64_t bits, unsigned size)
{
    return size < 8 ? bits & (((uint64_t)1 << size * 8) - 1) : bits;
}

// The `size` bytes that begin `skip` bytes into the first of two words.
struct a64_value a64_bytes_of(struct a64_value low, struct a64_value high, unsigned skip,
                              unsigned size);
// Whether the address is in the stack just above the stack pointer.
bool a64_cpu_is_local(const struct a64_cpu *cpu, uint64_t address);
// Where an indirect branch or a return leads; 0 if unknown.
uint64_t a64_cpu_target(const struct a64_cpu *cpu, uint32_t word);
// Makes the registers from `first` to `last` unknown, and the flags.
void a64_cpu_forget(struct a64_cpu *cpu, unsigned first, unsigned last);
// Every register that holds `old` really holds `real`.
void a64_cpu_learn(struct a64_cpu *cpu, struct a64_value old, struct a64_value real);
// Any instruction but a branch. Advances the pc.
void a64_cpu_execute(struct a64_cpu *cpu, struct a64_memory *memory, uint32_t word);
// Whether a conditional branch is taken.
struct a64_value a64_cpu_takes(const struct a64_cpu *cpu, uint32_t word);
// A bit for each general register that the instruction writes. A call writes none.
uint32_t a64_cpu_writes(uint32_t word);
