// The processors whose evidence Hindcast reads, on any host, and their general registers.
#pragma once

#include "base/common.h"

enum cpu {
    CPU_UNKNOWN,
    CPU_X86_64,
    CPU_AARCH64,
    CPU_X86,
};

// Registers go by their DWARF numbers. The few that have none follow the ones that do.
enum {
    X64_RAX,
    X64_RDX,
    X64_RCX,
    X64_RBX,
    X64_RSI,
    X64_RDI,
    X64_RBP,
    X64_RSP,
    X64_R8,
    X64_R9,
    X64_R10,
    X64_R11,
    X64_R12,
    X64_R13,
    X64_R14,
    X64_R15,
    X64_RIP,
    X64_RFLAGS,
    X64_FS_BASE,
    X64_GS_BASE,
};

enum {
    A64_X0,
    A64_FP = 29,
    A64_LR,
    A64_SP,
    A64_PC,
    A64_PSTATE,
    A64_TPIDR,
};

enum {
    X86_EAX,
    X86_ECX,
    X86_EDX,
    X86_EBX,
    X86_ESP,
    X86_EBP,
    X86_ESI,
    X86_EDI,
    X86_EIP,
    X86_EFLAGS,
};

enum {
    REGISTER_LIMIT = 35
};

struct registers {
    uint64_t known; // a bit for each register
    uint64_t value[REGISTER_LIMIT];
};

struct cpu_info {
    const char *name;
    unsigned pointer_size;
    unsigned register_count;
    unsigned pc, sp, fp;
    const char *const *register_names;
};

const struct cpu_info *cpu_info(enum cpu cpu); // never NULL; CPU_UNKNOWN has no registers

static inline bool registers_known(const struct registers *registers, unsigned number)
{
    return number < REGISTER_LIMIT && registers->known >> number & 1;
}

static inline void registers_set(struct registers *registers, unsigned number, uint64_t value)
{
    registers->known |= (uint64_t)1 << number;
    registers->value[number] = value;
}
