// The general registers in Windows' CONTEXT structures, which Breakpad and Crashpad also write.
#include "format/minidump.h"

enum {
    HAS_CONTROL_REGISTERS = 1, // among the context's flags
    HAS_INTEGER_REGISTERS = 2,
    X64_FLAGS_AT = 0x30,
    X64_CS_AT = 0x38,
    X64_RFLAGS_AT = 0x44,
    X64_RAX_AT = 0x78,
    X86_EDI_AT = 0x9c,
    X86_INTEGER_COUNT = 6, // from EDI to EAX
    COMPATIBILITY_CS = 0x23,
    SKIPPED = REGISTER_LIMIT,
};

static const uint8_t x64_order[] = {X64_RAX, X64_RCX, X64_RDX, X64_RBX, X64_RSP, X64_RBP,
                                    X64_RSI, X64_RDI, X64_R8,  X64_R9,  X64_R10, X64_R11,
                                    X64_R12, X64_R13, X64_R14, X64_R15, X64_RIP};

// The places of the other registers then hold whatever was in the writer's memory.
static bool has_only_control(uint32_t flags)
{
    return (flags & (HAS_CONTROL_REGISTERS | HAS_INTEGER_REGISTERS)) == HAS_CONTROL_REGISTERS;
}

static void read_x64(struct cursor *c, struct registers *out)
{
    cursor_seek(c, X64_FLAGS_AT);
    bool has_all = !has_only_control(cursor_le32(c));
    cursor_seek(c, X64_RFLAGS_AT);
    registers_set(out, X64_RFLAGS, cursor_le32(c));
    cursor_seek(c, X64_RAX_AT);
    for (size_t i = 0; i < COUNT_OF(x64_order); i++) {
        uint64_t value = cursor_le64(c);
        if (has_all || x64_order[i] == X64_RSP || x64_order[i] == X64_RIP)
            registers_set(out, x64_order[i], value);
    }
}

static void read_x86(struct cursor *c, struct registers *out)
{
    static const uint8_t order[] = {X86_EDI, X86_ESI, X86_EBX, X86_EDX,    X86_ECX, X86_EAX,
                                    X86_EBP, X86_EIP, SKIPPED, X86_EFLAGS, X86_ESP};
    bool has_all = !has_only_control(cursor_le32(c));
    cursor_seek(c, X86_EDI_AT);
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        uint32_t value = cursor_le32(c);
        if (order[i] != SKIPPED && (has_all || i >= X86_INTEGER_COUNT))
            registers_set(out, order[i], value);
    }
}

static void read_arm64(struct cursor *c, struct registers *out)
{
    // Breakpad's older layout has 64 bits of flags, and the status after the pc.
    uint32_t flags = cursor_le32(c), status = cursor_le32(c);
    bool is_old = flags >> 31;
    for (unsigned i = A64_X0; i <= A64_PC; i++) {
        uint64_t value = cursor_le64(c);
        if (!has_only_control(flags) || i >= A64_FP)
            registers_set(out, i, value);
    }
    registers_set(out, A64_PSTATE, is_old ? cursor_le32(c) : status);
}

bool minidump_context(struct cursor context, enum cpu cpu, struct registers *out)
{
    struct registers registers = {0};
    if (cpu == CPU_X86_64)
        read_x64(&context, &registers);
    else if (cpu == CPU_X86)
        read_x86(&context, &registers);
    else if (cpu == CPU_AARCH64)
        read_arm64(&context, &registers);
    // A call through a null pointer leaves a pc of zero, but never a stack pointer of zero.
    if (context.failed || !registers.value[cpu_info(cpu)->sp])
        return false;
    *out = registers;
    return true;
}

bool minidump_compatibility_context(struct cursor context, struct registers *out)
{
    struct registers wide;
    struct cursor segment = cursor_slice(&context, X64_CS_AT, 2);
    if (cursor_le16(&segment) != COMPATIBILITY_CS || !minidump_context(context, CPU_X86_64, &wide))
        return false;
    *out = (struct registers){0};
    for (unsigned i = X86_EAX; i <= X86_EDI; i++) // both are in the order of their encoding
        registers_set(out, i, (uint32_t)wide.value[x64_order[i]]);
    registers_set(out, X86_EIP, (uint32_t)wide.value[X64_RIP]);
    registers_set(out, X86_EFLAGS, wide.value[X64_RFLAGS]);
    return true;
}
