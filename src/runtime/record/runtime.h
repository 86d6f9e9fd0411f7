// The runtime inside a recorded process. Only the thread that holds the run token uses the
// variables here, unless they say otherwise.
#pragma once

#include <sys/socket.h>

#include "runtime/core.h"
#include "runtime/record/shared.h"

#pragma GCC visibility push(hidden)

#define SHARED ((struct record_control *)CONTROL->own)
#define PRESENCE ((struct presence *)(home + HOME_PRESENCE))
#define SIGNAL_BIT(number) ((uint64_t)1 << ((number)-1))

enum {
    SIGNAL_LIMIT = 65,
    STILL_IN_CALL = -513,
    INTERRUPTED = -512, // instead of a result: the call has not happened and must be made again
};

// What a vfork child has of its own.
struct process {
    struct signal_action actions[SIGNAL_LIMIT]; // as the program set them
    uint8_t *stream;
};

struct fault {
    siginfo_t info;
    uint64_t error, trap, address;
};

// What is left of a call that we have interrupted.
struct call_rest {
    struct way_back way_back;
    struct timespec timeout;
    struct mmsghdr message;
    struct iovec vectors[1024];
};

struct thread {
    union {
        struct thread_start start;
        struct {
            struct cpu_state cpu; // the runtime's stack grows down from here
            uint64_t mask;        // the signal mask as the program set it
        };
    };
    enum interrupt_place place; // what kind of place cpu.pc is
    unsigned slot;
    int tid;
    bool live, is_vfork_child;
    bool finished;      // a vfork child that is leaving with the token, for its parent to take back
    atomic_uint in_use; // the kernel clears it once the thread is gone
    struct process *process;
    uint64_t exit_word;  // set_tid_address
    struct thread *next; // among those that wait for the token, or the free ones
    atomic_uint turn;    // enum turn, in token.c
    uint64_t loan;       // of the token, during a call
    unsigned steps_left; // before it gives way

    // Written by the signal handler, in this thread.
    volatile uint32_t attention; // make no system call: a signal or the end of the recording waits
    volatile bool has_pending, kicked;
    volatile uint64_t held;      // signals that we cannot block, although the program did
    volatile bool awaits_signal; // in sigtimedwait
    siginfo_t pending;
    struct fault fault;

    uint64_t waiting_mask; // of the sigsuspend or its kin that a signal has just ended
    bool has_waiting_mask;
    struct cpu_state cpu_at_wait;
    stack_t signal_stack; // as the program set it

    unsigned kicks_before_call;
    bool called_among_masked; // see threads_still_masked
    uint64_t wait_began;      // on the monotonic clock, if the present call has a time-out; else 0
    volatile long early_result; // of its call, before it has the token back; or STILL_IN_CALL
    struct scratch_block *scratch;
    char name[16];
    struct xsave_area vectors;
    struct call_rest rest;
};

_Static_assert(offsetof(struct thread, mask) == offsetof(struct thread_start, signal_mask) &&
                   THREAD_OFFSET + sizeof(struct thread) <= THREAD_BLOCK_SIZE,
               "the layout of a thread's block");

static inline struct thread *thread_at(unsigned slot)
{
    return (struct thread *)(SHARED->thread_blocks + (uint64_t)slot * THREAD_BLOCK_SIZE +
                             THREAD_OFFSET);
}

struct call {
    long number;
    uint64_t args[6];
};

// safe.S. A fault in these returns false or -1, with the details in the thread's `fault`.
bool safe_copy(void *to, const void *from, size_t size);
bool safe_copy_words(void *to, const void *from, size_t size); // each aligned word at once
bool safe_store(void *to, const void *from, size_t size);      // 1, 2, 4 or 8 bytes at once
int safe_exchange(void *word, const void *expected, const void *wanted, size_t size); // 1 to 16
// Makes the call unless a signal comes first.
long safe_syscall(const volatile uint32_t *attention, const struct call *call);
long clone_into_runtime(const struct call *call);
_Noreturn void return_through_frame(void *context);
extern char safe_start[], safe_end[], safe_failed[], safe_exchange_start[], safe_exchange_failed[];
extern char syscall_window_start[], syscall_window_end[], syscall_interrupted[];
void fault_entry(void);
extern char finish_call_natively[], finish_message_natively[], await_socket_natively[];

// lifetime.c
extern struct process main_process;
extern unsigned thread_count, slots_used;
extern enum end_reason ending;
_Noreturn void thread_attached(struct thread *t);
// Ends the trace at the thread's present state. The threads leave as they next continue.
void end_recording(struct thread *t, enum end_reason reason, uint64_t detail);
_Noreturn void leave(struct thread *t);
// `forks_served` is as it was before the fork.
_Noreturn void leave_forked(struct thread *t, unsigned forks_served);
bool rseq_put_off(struct thread *t, const struct call *call); // false if it cannot be
void thread_use_own_signal_stack(struct thread *t, stack_t *old);
void log_all_threads(void);                // each has saved its `vectors`
void *own_memory(size_t size, int access); // NULL if there is none
void *own_lasting_memory(size_t size);     // the same, for what is unmapped only as we leave

// exits.c
void thread_continue(struct thread *t); // delivers what is pending, and picks the way on
void thread_faulted(void);
void clock_start(void);
uint64_t random_below(uint64_t limit);
bool ask_or_end(struct thread *t, uint32_t request);

// log.c. Nothing is logged once the recording has ended.
void log_record(enum record_kind kind, size_t count, const uint64_t *fields, const void *data,
                size_t size);
#define LOG_EFFECT(kind, ...) log_record(kind, FIELDS(__VA_ARGS__), NULL, 0)
// Follows the last stop, even after the end: it was written, but its thread was not back by then.
void log_late_output(unsigned stream, const uint8_t *bytes, uint64_t size);
void log_interrupt(const struct thread *t);
void log_note_wait(const struct thread *t); // so that a trace that ends during the call reaches it
void log_call(const struct thread *t, long number, long result);
void log_instruction(const struct thread *t);
void log_memory(uint64_t address, uint64_t size, enum write_source source); // as far as readable
void log_bytes(uint64_t address, const void *bytes, uint64_t size, enum write_source source);
void log_registers(const struct thread *t, uint32_t words);
void log_vectors(const struct xsave_area *area);
void log_name(const struct thread *t);
void log_thread_start(const struct thread *t);
bool time_is_due(uint64_t cycles); // since it was last logged
void log_time(void);
uint64_t clock_read(int clock); // in nanoseconds

// keyframe.c
extern unsigned vfork_children;
static inline bool keyframe_is_due(void)
{
    uint64_t at = atomic_load_explicit(&SHARED->keyframe_at, memory_order_relaxed);
    return at && at <= atomic_load_explicit(&SHARED->log_head, memory_order_relaxed);
}
void keyframe_take(struct thread *t);
void keyframe_save_registers(struct thread *t); // before another thread may get the token

// remap.c
long remap_watched(struct thread *t, const struct call *call); // mremap under a userfaultfd
void watch_new_memory(struct thread *t, uint64_t start, uint64_t size);
void watch_prepare(void);
void watch_await_end(void); // before the program runs natively

// token.c
extern struct thread *token_holder, *last_runner;
void token_acquire(struct thread *t);
void token_release(struct thread *t);
void token_taken(struct thread *t); // for a thread that inherits it
// For a call that seldom blocks: others take the token only if it does.
void token_lend(struct thread *t);
void token_reclaim(struct thread *t);
bool token_wanted(void);
bool slice_is_over(void);
void token_yield(struct thread *t);

// signals.c
// The kernel kills a process that faults while the fault's signal is blocked.
#define NEVER_BLOCKED                                                                              \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) |          \
     SIGNAL_BIT(SIGTRAP))
void signals_take_over(struct process *process);
void signals_give_back(const struct process *process);
void signal_install(int number, const struct signal_action *action);
bool signal_is_fatal(int number);                          // by default
bool signals_change_mask(struct thread *t, uint64_t mask); // false if a signal came first
// A new program inherits the mask and what is ignored, and ours differ in NEVER_BLOCKED.
void signals_prepare_exec(const struct thread *t, bool undo);
void signals_block_all(void);
// Blocks kicks and faults too. Other threads must have done this before signals_give_back(): under
// ptrace, a thread stops between taking a signal and looking up its handler, and a kick that it
// holds there would meet the default action, which kills.
void signals_shut_out(void);
void signals_restore_mask(struct thread *t);
void signals_release_held(struct thread *t, uint64_t allowed);
extern _Atomic uint64_t signals_held_for_process; // as `held`, for any thread; any thread's
void signals_drop_held(struct thread *t, int number);
void signal_requeue(const siginfo_t *info);
void thread_kick(const struct thread *t);

// frames.c
void deliver_pending(struct thread *t);
void deliver_fault(struct thread *t);
void raise_fault(struct thread *t, int number, int code, uint64_t address);
bool on_signal_stack(const struct thread *t);
long signal_stack_set(struct thread *t, const stack_t *wanted);
void call_sigreturn(struct thread *t);
_Noreturn void resume_natively(struct thread *t);

// volatile.c: memory that others can change. The program's own address is closed, the mapping
// lives on at an alias, and a shadow holds what a replay would have there.
struct volatile_range {
    uint64_t start, end;
    int64_t alias, shadow; // distances from the program's address
    int access;
    bool starts_mapping; // the kernel may be unable to move it in one piece with the one before
};
extern size_t volatile_count;
struct volatile_range *volatile_at(uint64_t address);
struct volatile_range *volatile_next(uint64_t address, uint64_t end); // the first that overlaps
bool volatile_is_alias(uint64_t address);
bool volatile_has_room(void); // for the splits and additions of one call
bool volatile_cover(uint64_t start, uint64_t end, int access);
// Mappings that touch keep their distances, since one instruction can lie in two of them.
bool volatile_cover_neighbours(const struct volatile_start *first, size_t count);
void volatile_uncover(uint64_t start, uint64_t end); // opens the guards there too
void volatile_forget(uint64_t start, uint64_t end);  // the program has unmapped or replaced it
long volatile_protect(uint64_t start, uint64_t end, int access);
uint64_t reachable(uint64_t address); // its alias, if it has one
bool guest_read(void *to, uint64_t address, size_t size);
bool guest_can_write(uint64_t address);
bool guest_write(uint64_t address, const void *from, size_t size); // logs it

// guards.c: write protection for hot code on writable pages.
extern bool guards_unsettled;
void exit_sample(struct thread *t, const struct exit_record *record);
// Lets writes through, and tells whether any was barred. Safe in the fault handler.
bool guards_open(uint64_t start, uint64_t end);
void guards_settle(struct thread *t); // makes a stop; due before the program runs again
void guards_remove(struct thread *t, uint64_t start, uint64_t end); // both of those

// access.c
// Brings the shadow up to date and logs the change, after a stop unless `stopped`.
bool volatile_refresh(struct thread *t, uint64_t start, uint64_t end, bool stopped);
void exit_access(struct thread *t, const struct exit_record *record);
void exit_commit(struct thread *t, const struct exit_record *record);
void exit_string(struct thread *t, const struct exit_record *record);
bool fault_is_ours(struct thread *t); // deals with it if so

// windows.c: pages of volatile memory that are open for one instruction.
extern unsigned window_count;
extern bool window_is_new;                            // the instruction must run next, as a step
bool window_open(struct thread *t, uint64_t address); // false if the fault is the program's
void windows_close(struct thread *t);                 // before anything else happens

// scatter.c
void scatter_log_progress(struct thread *t); // after its fault, while any windows are still open

// scratch.c: buffers that the kernel fills while the thread does not hold the token.
void *scratch_take(struct thread *t, size_t size); // NULL if there is no memory
void scratch_release(struct thread *t, bool everything);

// messages.c
bool record_beacon_call(struct thread *t, const struct call *call); // false for other futex calls
void errands_run(struct thread *t);

// twin.c
extern int twin; // until it has been reaped
void twin_fork(void);
void twin_reap(void);

// unfinished.c
extern unsigned threads_still_masked;    // have not had the token since the attach
void unfinished_adopt(struct thread *t); // from the recorder
bool unfinished_resume(struct thread *t, struct call *call); // false if that has finished it
bool unfinished_by_us(struct thread *t, long number); // for a call that has failed with EINTR
long unfinished_fill(const struct thread *t, const struct call *call, long result);
void unfinished_note(struct thread *t, long number); // after an attempt at any call
void unfinished_interrupt(struct thread *t, const struct signal_action *action); // for its handler
void unfinished_hand_over(struct thread *t, bool recorder_helps); // before it goes native

// remainder.c. The calls that these make up point into `rest`.
struct message_part {
    struct call call;
    uint64_t length_at, sent, left;
};
bool remainder_of_call(struct thread *t, struct call *call); // false if nothing is left
// On a stream, the last message that sendmmsg has counted may have gone only in part.
bool remainder_of_message(struct thread *t, const struct call *call, struct message_part *out);
// Leaves the value alone if it is no socket, or if a filter forbids the question.
void socket_ask(uint64_t fd, int option, void *value, socklen_t size);

// calls_stream.c
// After the last stop: logs output whose writers have not had the token back to do so.
void streams_flush(void);

// calls.c
void exit_syscall(struct thread *t);
void exit_vdso(struct thread *t, long number);

#pragma GCC visibility pop
