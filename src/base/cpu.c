#include "base/cpu.h"

static const char *const x86_64_names[] = {
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8",      "r9",
    "r10", "r11", "r12", "r13", "r14", "r15", "rip", "efl", "fs_base", "gs_base",
};

static const char *const aarch64_names[] = {
    "x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",  "x9",     "x10",   "x11",
    "x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",    "x22",   "x23",
    "x24", "x25", "x26", "x27", "x28", "fp",  "lr",  "sp",  "pc",  "pstate", "tpidr",
};

static const char *const x86_names[] = {
    "eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip", "efl",
};

const struct cpu_info *cpu_info(enum cpu cpu)
{
    static const struct cpu_info table[] = {
        [CPU_UNKNOWN] = {.name = "unknown", .pointer_size = 8},
        [CPU_X86_64] = {"x86-64", 8, COUNT_OF(x86_64_names), X64_RIP, X64_RSP, X64_RBP,
                        x86_64_names},
        [CPU_AARCH64] = {"aarch64", 8, COUNT_OF(aarch64_names), A64_PC, A64_SP, A64_FP,
                         aarch64_names},
        [CPU_X86] = {"x86", 4, COUNT_OF(x86_names), X86_EIP, X86_ESP, X86_EBP, x86_names},
    };
    return &table[cpu];
}
