// Which Linux system call a stopped thread was in, from its registers.
#pragma once

#include "format/core_notes.h"
#include "target/target.h"

// The kernel's private results for a call that it will restart; include/linux/errno.h.
enum {
    RESTART_SYS = 512,
    RESTART_ALWAYS = 513,
    RESTART_NO_HANDLER = 514,
    RESTART_BLOCK = 516,
};

// Sets the thread's registers, and its call as far as they alone prove it.
void thread_take_registers(struct thread *thread, enum cpu cpu, const struct core_registers *raw);
// Sets what a thread that was not stopped gives away: the call, its arguments, sp and pc.
void thread_take_call(struct thread *thread, enum cpu cpu, const struct system_call *call,
                      uint64_t sp, uint64_t pc);
// Completes the call from the code around the pc, and sees through restart_syscall.
void thread_resolve_call(struct target *target, struct thread *thread);
