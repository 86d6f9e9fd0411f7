// A thread that we hold under ptrace for a moment.
// Whenever we die, the kernel lets the thread go, so every state that we leave it in is one from
// which it goes on unharmed.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include "base/error.h"
#include "runtime/record/shared.h"

enum {
    RED_ZONE = 128 // below the stack pointer
};

struct tracee {
    pid_t tid;
    bool stopped;
    int signal;                   // that it was about to take when it stopped, or 0
    struct user_regs_struct regs; // from which it can go on without the kernel's help
    struct thread_start start;
    uint64_t wait_began;      // on our monotonic clock, if it is in a call and we know; else 0
    unsigned *lifeline_users; // while `regs` lead to one
    bool has_socket_timeout;  // in its call
    bool kill_on_release;     // we launched it, and it must not run unrecorded
    bool stop_withheld;       // a SIGSTOP came while we held it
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
void tracee_set_mask(const struct tracee *tracee, uint64_t mask);
struct cpu_state tracee_cpu_of(const struct user_regs_struct *r);
void tracee_set_call(struct user_regs_struct *regs, long number, const uint64_t args[6]);
struct error *tracee_run_to_call(struct tracee *tracee); // its next entry to one, or exit from one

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
