// A thread that we hold under ptrace for a moment, and system calls made in its name.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include "base/error.h"
#include "runtime/record/shared.h"

struct tracee {
    pid_t tid;
    struct user_regs_struct regs; // from which it can go on without the kernel's help
    struct thread_start start;
    bool kill_on_release; // we launched it, and it must not run unrecorded
    bool stop_withheld;   // a SIGSTOP came while we held it
};

struct error *tracee_seize(pid_t tid);
// Reads a stopped thread's state, and steps back onto any call that the stop interrupted.
struct error *tracee_capture(struct tracee *tracee);
// Takes a thread from the stop inside a successful exec to the new program's first instruction.
struct error *tracee_finish_exec(struct tracee *tracee);
void tracee_release(struct tracee *tracee);                        // as it was
void tracee_send(struct tracee *tracee, uint64_t pc, uint64_t sp); // with its signals blocked
void tracee_detach(struct tracee *tracee);

enum {
    CALL_STUB_SIZE = 224
};

// Calls run through a few instructions, borrowed from the end of the vDSO, that afterwards put the
// thread's state back. So if we die at any moment, the thread goes on as if nothing had happened.
struct remote_calls {
    struct tracee *tracee;
    int memory;
    uint64_t place, stub;
    uint64_t text; // the address of the string given at the start
    uint8_t saved[CALL_STUB_SIZE];
};

struct error *remote_calls_begin(struct remote_calls *calls, struct tracee *tracee, int memory,
                                 uint64_t vdso_end, const char *text);
// A failed call is an error with its errno.
struct error *remote_call(struct remote_calls *calls, const char *what, uint64_t *result,
                          long number, const uint64_t args[6]);
#define REMOTE_CALL(calls, result, name, ...)                                                      \
    remote_call(calls, #name, result, SYS_##name, (const uint64_t[6]){__VA_ARGS__})
void remote_calls_end(struct remote_calls *calls); // leaves the thread stopped, in its own state
