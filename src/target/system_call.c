#include "target/system_call.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>

struct convention {
    unsigned number, args[6];
    // The calls that go on as restart_syscall after a stop; -1 if the CPU has no such call.
    int64_t restart, futex, clock_nanosleep, nanosleep, poll;
};

static const struct convention *convention_of(enum cpu cpu)
{
    static const struct convention x86_64 = {
        X64_RAX, {X64_RDI, X64_RSI, X64_RDX, X64_R10, X64_R8, X64_R9}, 219, 202, 230, 35, 7};
    static const struct convention aarch64 = {8, {0, 1, 2, 3, 4, 5}, 128, 98, 115, 101, -1};
    return cpu == CPU_X86_64 ? &x86_64 : &aarch64;
}

static void set_call(struct thread *thread, enum cpu cpu, uint64_t number)
{
    thread->call = (struct system_call){.known = true, .number = (int64_t)number};
    for (size_t i = 0; i < COUNT_OF(thread->call.args); i++)
        thread->call.args[i] = thread->registers.value[convention_of(cpu)->args[i]];
}

static bool means_interrupted(uint64_t result)
{
    return -result == EINTR || (-result >= RESTART_SYS && -result <= RESTART_BLOCK);
}

void thread_take_registers(struct thread *thread, enum cpu cpu, const struct core_registers *raw)
{
    core_registers_decode(cpu, raw, &thread->registers);
    thread->call = (struct system_call){0};
    // The kernel's workers have neither, and the other registers are a copy of their creator's.
    const uint64_t *value = thread->registers.value;
    if (!value[cpu_info(cpu)->pc] && !value[cpu_info(cpu)->sp])
        thread->registers = (struct registers){0};
    if (!thread->registers.known || cpu != CPU_X86_64 || (int64_t)raw->slot[CORE_X64_ORIG_RAX] < 0)
        return;
    uint64_t result = raw->slot[CORE_X64_RAX];
    if (means_interrupted(result) || -result == ENOSYS) // the latter: not yet returned
        set_call(thread, cpu, raw->slot[CORE_X64_ORIG_RAX]);
}

void thread_take_call(struct thread *thread, enum cpu cpu, const struct system_call *call,
                      uint64_t sp, uint64_t pc)
{
    thread->call = *call;
    for (size_t i = 0; call->known && i < COUNT_OF(call->args); i++)
        registers_set(&thread->registers, convention_of(cpu)->args[i], call->args[i]);
    registers_set(&thread->registers, cpu_info(cpu)->sp, sp);
    registers_set(&thread->registers, cpu_info(cpu)->pc, pc);
}

static bool code_is(struct target *target, uint64_t address, const char *code, size_t size)
{
    char found[4];
    return target_read(target, address, found, size) && memcmp(found, code, size) == 0;
}

// An earlier stop has wound the thread back to `syscall`, and it has not run since.
static void find_call_x86_64(struct target *target, struct thread *thread)
{
    const uint64_t *value = thread->registers.value;
    if (value[X64_RCX] == value[X64_RIP] + 2 && code_is(target, value[X64_RIP], "\x0f\x05", 2))
        set_call(thread, CPU_X86_64, value[X64_RAX]);
}

// The kernel winds a call that it will restart back to `svc`. Past it, x0 is the result, except
// that an emulator leaves the argument there; only an address can be told from a result.
static void find_call_aarch64(struct target *target, struct thread *thread)
{
    static const char svc[] = {0x01, 0x00, 0x00, (char)0xd4};
    const uint64_t *value = thread->registers.value;
    bool unfinished = -value[A64_X0] == EINTR || (int64_t)value[A64_X0] > UINT16_MAX;
    if (code_is(target, value[A64_PC], svc, sizeof svc) ||
        (unfinished && code_is(target, value[A64_PC] - sizeof svc, svc, sizeof svc)))
        set_call(thread, CPU_AARCH64, value[convention_of(CPU_AARCH64)->number]);
}

// Looks for the `mov $NUMBER, %eax` that leads up to the call.
static int64_t restarted_by_code(struct target *target, uint64_t pc)
{
    const struct convention *calls = convention_of(target->cpu);
    uint8_t code[32];
    if (target->cpu != CPU_X86_64 || !target_read(target, pc - sizeof code, code, sizeof code))
        return -1;
    for (size_t i = sizeof code - 5; i-- > 0;) {
        int32_t number;
        memcpy(&number, code + i + 1, sizeof number);
        if (code[i] == 0xb8 && (number == calls->futex || number == calls->clock_nanosleep ||
                                number == calls->nanosleep || number == calls->poll))
            return number;
    }
    return -1;
}

static int64_t restarted_by_arguments(const struct convention *calls, const uint64_t *args)
{
    uint32_t operation = (uint32_t)args[1], command = operation & FUTEX_CMD_MASK;
    bool first_is_address = args[0] > UINT16_MAX;
    if (first_is_address && args[3] && operation != command &&
        (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET))
        return calls->futex;
    return !first_is_address && args[2] > UINT16_MAX ? calls->clock_nanosleep : -1;
}

void thread_resolve_call(struct target *target, struct thread *thread)
{
    const struct convention *calls = convention_of(target->cpu);
    if (!thread->call.known && registers_known(&thread->registers, calls->number))
        (target->cpu == CPU_X86_64 ? find_call_x86_64 : find_call_aarch64)(target, thread);
    if (!thread->call.known || thread->call.number != calls->restart)
        return;
    int64_t number = restarted_by_code(target, thread->registers.value[cpu_info(target->cpu)->pc]);
    if (number < 0)
        number = restarted_by_arguments(calls, thread->call.args);
    if (number >= 0)
        thread->call.number = number;
}
