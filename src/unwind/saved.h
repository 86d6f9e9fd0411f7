// The registers that a function preserves for its caller. Private to src/unwind.
#pragma once

#include "unwind/step.h"

// A bit for each, by the target's calling convention.
static inline uint64_t saved_mask(const struct target *target)
{
    if (target->cpu == CPU_AARCH64)
        return (uint64_t)0xfff << 18;
    if (target->cpu == CPU_X86)
        return 1 << X86_EBX | 1 << X86_EBP | 1 << X86_ESI | 1 << X86_EDI;
    return 1 << X64_RBX | 1 << X64_RBP | 0xf << X64_R12 |
           (target->os == OS_WINDOWS ? 1 << X64_RSI | 1 << X64_RDI : 0);
}

// Loads a register from memory. It becomes unknown if the evidence lacks that.
static inline void saved_restore(struct target *target, struct registers *registers,
                                 unsigned number, uint64_t address)
{
    uint64_t value;
    if (target_read_pointer(target, address, &value))
        registers_set(registers, number, value);
    else
        registers->known &= ~((uint64_t)1 << number);
}
