#include "record/tracee.h"

#include <linux/rseq.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "record/waits.h"
#include "runtime/record/call_kinds.h"
#include "target/live.h"
#include "target/system_call.h"

enum {
    SYSCALL_STOP = SIGTRAP | 0x80,
    CODE_SEGMENT_64 = 0x33,
    FLAGS_KEPT = 0x240ed7,
};

struct error *tracee_seize(pid_t tid)
{
    if (ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD))
        return error_remedy(error_errno("cannot trace thread %d", tid),
                            "recording needs ptrace for a moment; `hindcast doctor` says what "
                            "forbids it");
    return NULL;
}

static bool is_our_child(pid_t tid)
{
    SCOPED(close) int dir = proc_open(tid);
    DEFER(buffer_deinit) struct buffer text = {0};
    SCOPED(free) char *lines = xasprintf("\nPid:\t%d\nPPid:\t%d\n", tid, getpid());
    struct proc_status status;
    return proc_read_status(dir, 0, &status) && status.pid == tid &&
           proc_read(dir, 0, "status", &text) && strstr(text.data, lines);
}

// The stop is only looked at. Collecting it would take from the thread a signal that it must
// still get if we die, and the status of a process that we launched is for its collector.
enum tracee_event tracee_look(struct tracee *tracee, bool wait)
{
    siginfo_t event = {0};
    int flags = WEXITED | WSTOPPED | __WALL | (wait ? 0 : WNOHANG);
    if (TEMP_FAILURE_RETRY(waitid(P_PID, tracee->tid, &event, flags | WNOWAIT)))
        return TRACEE_GONE;
    if (!event.si_pid)
        return TRACEE_RUNS;
    if (event.si_code != CLD_TRAPPED) {
        if (!is_our_child(tracee->tid))
            waitid(P_PID, tracee->tid, &event, flags);
        return TRACEE_GONE;
    }
    int kind = event.si_status >> 8;
    tracee->stopped = true;
    tracee->signal = kind || event.si_status == SYSCALL_STOP ? 0 : event.si_status;
    if (kind)
        return kind == PTRACE_EVENT_EXEC ? TRACEE_EXECED : TRACEE_HALTED;
    return tracee->signal ? TRACEE_SIGNALLED : TRACEE_AT_CALL;
}

bool tracee_continue(struct tracee *tracee, bool to_next_call)
{
    long signal = tracee->signal;
    tracee->stopped = false;
    tracee->signal = 0;
    return !ptrace(to_next_call ? PTRACE_SYSCALL : PTRACE_CONT, tracee->tid, 0, signal);
}

void tracee_repair_call(const struct tracee *tracee)
{
    struct user_regs_struct regs;
    if (!ptrace(PTRACE_GETREGS, tracee->tid, 0, &regs) && -regs.rax == EINTR &&
        live_call_can_be_repeated((int64_t)regs.orig_rax))
        ptrace(PTRACE_POKEUSER, tracee->tid, offsetof(struct user_regs_struct, rax),
               -(long)RESTART_NO_HANDLER);
}

bool tracee_read(const struct tracee *tracee, uint64_t address, void *out, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(long)) {
        errno = 0;
        long word = ptrace(PTRACE_PEEKDATA, tracee->tid, address + done, 0);
        if (errno)
            return false;
        memcpy((char *)out + done, &word, MIN(size - done, sizeof word));
    }
    return true;
}

void tracee_set_mask(const struct tracee *tracee, uint64_t mask)
{
    ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof mask, &mask);
}

struct cpu_state tracee_cpu_of(const struct user_regs_struct *r)
{
    return (struct cpu_state){.word = {r->rax,
                                       r->rcx,
                                       r->rdx,
                                       r->rbx,
                                       r->rsp,
                                       r->rbp,
                                       r->rsi,
                                       r->rdi,
                                       r->r8,
                                       r->r9,
                                       r->r10,
                                       r->r11,
                                       r->r12,
                                       r->r13,
                                       r->r14,
                                       r->r15,
                                       r->eflags & FLAGS_KEPT,
                                       r->rip,
                                       r->fs_base,
                                       r->gs_base}};
}

void tracee_set_call(struct user_regs_struct *regs, long number, const uint64_t args[6])
{
    regs->rax = number;
    regs->rdi = args[0];
    regs->rsi = args[1];
    regs->rdx = args[2];
    regs->r10 = args[3];
    regs->r8 = args[4];
    regs->r9 = args[5];
}

// The stop has preempted the thread, so the kernel would do this on the way back to it.
static void abort_restartable_sequence(struct tracee *tracee)
{
    struct rseq_cs sequence;
    uint64_t address = 0, area = tracee->start.rseq_address;
    if (area &&
        tracee_read(tracee, area + offsetof(struct rseq, rseq_cs), &address, sizeof address) &&
        address && tracee_read(tracee, address, &sequence, sizeof sequence) &&
        tracee->regs.rip - sequence.start_ip < sequence.post_commit_offset)
        tracee->regs.rip = sequence.abort_ip;
}

static void step_back_onto_call(struct tracee *tracee)
{
    struct user_regs_struct *regs = &tracee->regs;
    struct thread_start *start = &tracee->start;
    long number = (long)regs->orig_rax, result = number >= 0 ? (long)regs->rax : 0;
    regs->orig_rax = UINT64_MAX;
    start->cpu = tracee_cpu_of(regs);
    start->restart = -result == RESTART_BLOCK;
    start->waiting = start->restart || -result == RESTART_SYS || -result == RESTART_NO_HANDLER;
    // Only with one does it fail with EINTR, which tracee_repair_call has turned into this.
    tracee->has_socket_timeout = -result == RESTART_NO_HANDLER && socket_timeout_of(number);
    start->transferred = result > 0 && call_transfers_all(number, &start->cpu) ? result : 0;
    if (!start->waiting && !start->transferred && -result != RESTART_ALWAYS)
        return;
    start->cpu.gpr[RAX] = number == SYS_restart_syscall ? wait_identify_restarted(tracee) : number;
    start->cpu.pc -= SYSCALL_SIZE;
    if (start->transferred) // only the runtime can do the rest
        return;
    regs->rax = start->restart ? SYS_restart_syscall : number;
    regs->rip -= SYSCALL_SIZE;
}

struct error *tracee_capture(struct tracee *tracee)
{
    struct user_regs_struct *regs = &tracee->regs;
    struct thread_start *start = &tracee->start;
    struct __ptrace_rseq_configuration rseq = {0};
    if (ptrace(PTRACE_GETREGS, tracee->tid, 0, regs) ||
        ptrace(PTRACE_GETSIGMASK, tracee->tid, sizeof start->signal_mask, &start->signal_mask))
        return error_errno("cannot read thread %d", tracee->tid);
    ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tracee->tid, sizeof rseq, &rseq);
    start->rseq_address = rseq.rseq_abi_pointer;
    start->rseq_size = rseq.rseq_abi_size;
    start->rseq_signature = rseq.signature;

    abort_restartable_sequence(tracee);
    step_back_onto_call(tracee);
    if (regs->cs != CODE_SEGMENT_64)
        return error_remedy(error_new("it is a 32-bit program"), "record its x86-64 build");
    return NULL;
}

static void withhold_stop(struct tracee *tracee)
{
    tracee->stop_withheld |= tracee->signal == SIGSTOP;
    if (tracee->signal == SIGSTOP)
        tracee->signal = 0;
}

// Other signals are blocked, or have no handler yet, so passing them on runs nothing.
static struct error *run_to(struct tracee *tracee, enum tracee_event wanted)
{
    for (enum tracee_event event = TRACEE_RUNS; event != wanted;) {
        if (wanted == TRACEE_HALTED)
            ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
        if (!tracee_continue(tracee, wanted == TRACEE_AT_CALL) && errno != ESRCH)
            return error_errno("cannot resume thread %d", tracee->tid);
        if ((event = tracee_look(tracee, true)) == TRACEE_GONE)
            return error_new("the process ended");
        withhold_stop(tracee);
    }
    return NULL;
}

struct error *tracee_run_to_call(struct tracee *tracee)
{
    return run_to(tracee, TRACEE_AT_CALL);
}

static bool is_on(const struct tracee *tracee, struct span stacks)
{
    struct user_regs_struct regs;
    return tracee->stopped && !ptrace(PTRACE_GETREGS, tracee->tid, 0, &regs) &&
           regs.rsp >= stacks.start && regs.rsp < stacks.end;
}

// They go in step, because a stop costs mostly the wait for a processor.
void tracee_see_out(struct tracee *threads, size_t count, struct span runtime_stacks)
{
    DEFER(vec_deinit) VEC(struct tracee *) moving = {0};
    do {
        moving.count = 0;
        for (struct tracee *thread = threads; thread < threads + count; thread++) {
            if (!is_on(thread, runtime_stacks))
                continue;
            tracee_continue(thread, true);
            vec_push(&moving, thread);
        }
        vec_each (thread, &moving)
            if (tracee_look(*thread, true) == TRACEE_SIGNALLED)
                withhold_stop(*thread);
    } while (moving.count);
    for (struct tracee *thread = threads; thread < threads + count; thread++)
        if (thread->stopped)
            error_free(tracee_capture(thread));
}

struct error *tracee_finish_exec(struct tracee *tracee)
{
    TRY(tracee_run_to_call(tracee));
    return tracee_capture(tracee);
}

void tracee_detach(struct tracee *tracee)
{
    ptrace(PTRACE_DETACH, tracee->tid, 0, (long)tracee->signal);
    tracee->stopped = false;
    if (tracee->stop_withheld)
        SYS(tkill, tracee->tid, SIGSTOP);
}

// Puts the thread back inside its call, where the kernel is about to choose between making it
// again and letting a signal end it.
static void step_into_call(struct tracee *tracee)
{
    const struct thread_start *start = &tracee->start;
    struct user_regs_struct regs = tracee->regs;
    long number = (long)start->cpu.gpr[RAX];
    SCOPED(error_free) struct error *err = run_to(tracee, TRACEE_HALTED);
    if (err)
        return;
    regs.rip += SYSCALL_SIZE;
    regs.orig_rax = number;
    regs.rax = -(long)(start->restart                             ? RESTART_BLOCK
                       : call_never_restarts(number, &start->cpu) ? RESTART_NO_HANDLER
                                                                  : RESTART_SYS);
    if (!start->restart)
        wait_shorten(tracee, &regs);
    ptrace(PTRACE_SETREGS, tracee->tid, 0, &regs);
}

void tracee_restore(struct tracee *tracee)
{
    if (tracee->kill_on_release)
        kill(tracee->tid, SIGKILL);
    if (tracee->regs.rip && !ptrace(PTRACE_SETREGS, tracee->tid, 0, &tracee->regs) &&
        tracee->start.waiting)
        step_into_call(tracee);
}

void tracee_release(struct tracee *tracee)
{
    tracee_restore(tracee);
    tracee_detach(tracee);
}

void tracee_send(struct tracee *tracee, uint64_t pc, uint64_t sp)
{
    struct user_regs_struct regs = tracee->regs;
    regs.rip = pc;
    regs.rsp = sp;
    ptrace(PTRACE_SETREGS, tracee->tid, 0, &regs);
    if (tracee->lifeline_users)
        --*TAKE(tracee->lifeline_users);
    tracee_set_mask(tracee, UINT64_MAX);
}
