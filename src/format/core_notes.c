#include "format/core_notes.h"

#include <elf.h>

_Static_assert(sizeof(struct core_thread_status) == 112, "as in the kernel");
_Static_assert(sizeof(struct core_process_info) == 136, "as in the kernel");

// The register in each slot of the kernel's user_regs_struct; -1 for those that we do not keep.
static const int x86_64_slots[] = {
    X64_R15,    X64_R14, X64_R13, X64_R12,     X64_RBP,     X64_RBX, X64_R11, X64_R10, X64_R9,
    X64_R8,     X64_RAX, X64_RCX, X64_RDX,     X64_RSI,     X64_RDI, -1,      X64_RIP, -1,
    X64_RFLAGS, X64_RSP, -1,      X64_FS_BASE, X64_GS_BASE, -1,      -1,      -1,      -1,
};

enum cpu core_cpu_of_machine(uint16_t machine)
{
    return machine == EM_X86_64 ? CPU_X86_64 : machine == EM_AARCH64 ? CPU_AARCH64 : CPU_UNKNOWN;
}

uint16_t core_machine_of_cpu(enum cpu cpu)
{
    return cpu == CPU_X86_64 ? EM_X86_64 : cpu == CPU_AARCH64 ? EM_AARCH64 : EM_NONE;
}

static unsigned slot_count(enum cpu cpu)
{
    return cpu == CPU_X86_64 ? COUNT_OF(x86_64_slots) : A64_PSTATE + 1;
}

static int register_in_slot(enum cpu cpu, unsigned slot)
{
    return cpu == CPU_X86_64 ? x86_64_slots[slot] : (int)slot;
}

size_t core_registers_size(enum cpu cpu)
{
    return slot_count(cpu) * sizeof(uint64_t);
}

void core_registers_decode(enum cpu cpu, const struct core_registers *raw, struct registers *out)
{
    for (unsigned slot = 0; slot < slot_count(cpu); slot++)
        if (register_in_slot(cpu, slot) >= 0)
            registers_set(out, register_in_slot(cpu, slot), raw->slot[slot]);
}

void core_registers_encode(enum cpu cpu, const struct registers *registers,
                           struct core_registers *out)
{
    *out = (struct core_registers){0};
    for (unsigned slot = 0; slot < slot_count(cpu); slot++)
        if (registers_known(registers, register_in_slot(cpu, slot)))
            out->slot[slot] = registers->value[register_in_slot(cpu, slot)];
    if (cpu == CPU_X86_64) {
        out->slot[CORE_X64_ORIG_RAX] = UINT64_MAX;
        out->slot[CORE_X64_CS] = 0x33; // Linux's selectors for 64-bit user code
        out->slot[CORE_X64_SS] = 0x2b;
    }
}
