#include "target/signals.h"

#include <signal.h>

enum {
    SEGV_TAG_FOUND_LATE = 8, // SEGV_MTEAERR
    SEGV_SHADOW_STACK = 10,  // SEGV_CPERR
};

static const struct fatal_signal {
    int number;
    const char *name;
    const char *reasons[11]; // by si_code
} fatal_signals[] = {
    {SIGQUIT, "SIGQUIT", {0}},
    {SIGILL,
     "SIGILL",
     {NULL, "illegal opcode", "illegal operand", "illegal addressing mode", "illegal trap",
      "privileged opcode", "privileged register", "coprocessor error", "internal stack error"}},
    {SIGTRAP, "SIGTRAP", {NULL, "breakpoint", "single step", "branch trap", "hardware breakpoint"}},
    {SIGABRT, "SIGABRT", {0}},
    {SIGBUS,
     "SIGBUS",
     {NULL, "misaligned address", "no storage behind the address, as past the end of a mapped file",
      "hardware error in the mapped object", "hardware memory error", "hardware memory error"}},
    {SIGFPE,
     "SIGFPE",
     {NULL, "integer division by zero or overflow", "integer overflow",
      "floating-point division by zero", "floating-point overflow", "floating-point underflow",
      "inexact floating-point result", "invalid floating-point operation",
      "subscript out of range"}},
    {SIGSEGV,
     "SIGSEGV",
     {NULL, "address not mapped", "access not permitted", "bounds check failed",
      "protection key check failed", [SEGV_TAG_FOUND_LATE] = "memory tag mismatch, found late",
      "memory tag mismatch", "shadow stack or branch target check failed"}},
    {SIGXCPU, "SIGXCPU", {0}},
    {SIGXFSZ, "SIGXFSZ", {0}},
    {SIGSYS,
     "SIGSYS",
     {NULL, "system call forbidden by seccomp",
      "system call outside the region that may make them"}},
};

static const struct fatal_signal *find(int signal)
{
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        if (fatal_signals[i].number == signal)
            return &fatal_signals[i];
    return NULL;
}

bool signal_dumps_core(int signal)
{
    return find(signal) != NULL;
}

void target_set_crash_signal(struct target *target, size_t thread, int signal)
{
    const struct fatal_signal *known = find(signal);
    target->crash = (struct crash){
        .happened = true,
        .thread = thread,
        .signal = signal,
        .name = known ? known->name : arena_printf(&target->arena, "signal %d", signal),
    };
}

static const char *sent_reason(struct target *target, int32_t sender)
{
    if (sender == (target->inner_pid ? target->inner_pid : target->pid))
        return "raised by the process itself";
    return sender ? arena_printf(&target->arena, "sent by process %d", sender)
                  : "sent from outside";
}

static const char *kernel_reason(int signal)
{
    switch (signal) {
    case SIGSEGV:
    case SIGBUS:
        return "protection fault, as from a non-canonical or misaligned address";
    case SIGTRAP:
        return "breakpoint";
    case SIGQUIT:
        return "sent from the terminal";
    case SIGXCPU:
        return "CPU time limit exceeded";
    default:
        return NULL;
    }
}

// For these the kernel leaves si_addr zero, which must not pass for a null pointer.
static bool gives_address(int signal, int code)
{
    return signal != SIGSEGV || (code != SEGV_TAG_FOUND_LATE && code != SEGV_SHADOW_STACK);
}

void target_set_crash(struct target *target, size_t thread, int signal, int code, uint64_t address)
{
    target_set_crash_signal(target, thread, signal);
    struct crash *crash = &target->crash;
    const struct fatal_signal *known = find(signal);
    crash->code = code;
    crash->address = address;
    if (signal == SIGXFSZ) {
        crash->reason = "file size limit exceeded";
    } else if (code == SI_USER || code == SI_TKILL || code == SI_QUEUE) {
        crash->reason = sent_reason(target, (int32_t)address);
    } else if (code == SI_KERNEL) {
        crash->reason = kernel_reason(signal);
    } else if (known && code > 0 && code < (int)COUNT_OF(known->reasons)) {
        crash->reason = known->reasons[code];
        crash->has_address = crash->reason && gives_address(signal, code);
    }
}
