// A thread that we hold under ptrace for a moment, and system calls made in its name.
// Whenever we die, the kernel lets the thread go, so every state that we leave it in is one from
// which it goes on unharmed.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include "base/error.h"
#include "runtime/record/shared.h"

struct tracee {
    pid_t tid;
    bool stopped;
    int signal;                   // that it was about to take when it stopped, or 0
    struct user_regs_struct regs; // from which it can go on without the kernel's help
    struct thread_start start;
    uint64_t wait_began;  // on our monotonic clock, if it is in a call and we know; else 0
    bool kill_on_release; // we launched it, and it must not run unrecorded
    bool stop_withheld;   // a SIGSTOP came while we held it
};

enum tracee_event {
    TRACEE_RUNS,
    TRACEE_GONE,
    TRACEE_HALTED, // by us or by job control
    TRACEE_SIGNALLED,
    TRACEE_AT_CALL,
    TRACEE_EXECED,
};

struct error *tracee_seize(pid_t tid);
enum tracee_event tracee_look(struct tracee *tracee, bool wait);
bool tracee_continue(struct tracee *tracee, bool to_next_call); // with its signal
// Turns an EINTR that only our stop has caused into a result that the kernel restarts.
void tracee_repair_call(const struct tracee *tracee);
bool tracee_read(const struct tracee *tracee, uint64_t address, void *out, size_t size);

// Reads a stopped thread's state, and steps back onto any call that the stop interrupted.
struct error *tracee_capture(struct tracee *tracee);
// Takes a thread from the stop inside a successful exec to the new program's first instruction.
struct error *tracee_finish_exec(struct tracee *tracee);
// Runs threads that are leaving the runtime until each is back in its own state, and captures that.
// None may wait for another. One that exits instead is no longer `stopped`.
void tracee_see_out(struct tracee *threads, size_t count, struct span runtime_stacks);
void tracee_restore(struct tracee *tracee);                        // as it was, but still stopped
void tracee_release(struct tracee *tracee);                        // and detaches it
void tracee_send(struct tracee *tracee, uint64_t pc, uint64_t sp); // with its signals blocked
void tracee_detach(struct tracee *tracee);

enum {
    CALL_STUB_SIZE = 224
};

// Calls run through a few instructions, borrowed from the end of the vDSO, that afterwards put the
// thread's state back. So if we die at any moment, the thread goes on as if nothing had happened.
struct remote_calls {
    struct tracee *tracee;
    const struct filters *filters; // if set, no call is made that they would punish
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
// A memory file named by the string given at the start, open in the process and here.
struct error *remote_memory_file(struct remote_calls *calls, int dir, uint64_t *theirs, int *ours);
void remote_calls_end(struct remote_calls *calls); // leaves the thread stopped, in its own state
