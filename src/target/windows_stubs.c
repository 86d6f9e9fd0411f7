// Recognises the stubs in which Windows threads make system calls, with or without their code.
#include <strings.h>

#include "target/windows.h"

enum {
    MOST_SYSTEM_CALLS = 0x2000,
};

static bool is_among_stubs(const struct target *target, uint64_t pc)
{
    const struct module *module = target_module_at(target, pc);
    return module &&
           (!strcasecmp(module->name, "ntdll.dll") || !strcasecmp(module->name, "win32u.dll"));
}

bool windows_is_in_old_wow64_call(struct target *target, const struct registers *registers)
{
    uint64_t pc = registers->value[X86_EIP], top;
    return target->cpu == CPU_X86 && is_among_stubs(target, pc) &&
           target_read_pointer(target, registers->value[X86_ESP], &top) && top == pc;
}

// The other stubs are aligned, so the pc tells.
bool windows_is_in_system_call(struct target *target, const struct registers *registers)
{
    uint64_t pc = registers->value[cpu_info(target->cpu)->pc];
    if (windows_is_in_old_wow64_call(target, registers))
        return true;
    if (!is_among_stubs(target, pc))
        return false;
    bool is_x86 = target->cpu == CPU_X86, is_x64 = target->cpu == CPU_X86_64;
    bool in_stub = pc % 16 == 4 || (is_x86 && pc % 16 == 12) ||
                   (is_x64 && pc % 16 == 10 && registers->value[X64_RAX] < MOST_SYSTEM_CALLS);
    uint8_t next; // the stub's return
    if (target_read(target, pc, &next, 1))
        in_stub &= is_x86 || is_x64 ? next == 0xc2 || next == 0xc3 : next == 0xc0;
    return in_stub;
}
