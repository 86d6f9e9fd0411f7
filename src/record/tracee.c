#include "record/tracee.h"

#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "runtime/sys.h"
#include "translate/emit.h"

enum {
    RESTART_IF_ASKED = 512, // the kernel's ERESTARTSYS and its kin
    RESTART_UNLESS_HANDLED = 514,
    RESTART_BY_BLOCK = 516,
    SYSCALL_LENGTH = 2,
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

static void set_mask(const struct tracee *tracee, uint64_t mask)
{
    ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof mask, &mask);
}

static struct cpu_state cpu_of(const struct user_regs_struct *r)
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

    int64_t error = (int64_t)regs->orig_rax >= 0 ? -(int64_t)regs->rax : 0;
    start->restart = error == RESTART_BY_BLOCK;
    if (start->restart || (error >= RESTART_IF_ASKED && error <= RESTART_UNLESS_HANDLED)) {
        regs->rax = regs->orig_rax;
        regs->rip -= SYSCALL_LENGTH;
    }
    regs->orig_rax = UINT64_MAX;
    start->cpu = cpu_of(regs);
    if (start->restart)
        regs->rax = SYS_restart_syscall;
    if (regs->cs != CODE_SEGMENT_64)
        return error_remedy(error_new("it is a 32-bit program"), "record its x86-64 build");
    return NULL;
}

// Other signals are blocked, or have no handler yet, so passing them on runs nothing.
static struct error *run_to_syscall_stop(struct tracee *tracee)
{
    for (long signal = 0;;) {
        int status;
        if (ptrace(PTRACE_SYSCALL, tracee->tid, 0, signal))
            return error_errno("cannot resume thread %d", tracee->tid);
        siginfo_t event = {0}; // only looked at, so that an exit status stays for its collector
        if (TEMP_FAILURE_RETRY(
                waitid(P_PID, tracee->tid, &event, WEXITED | WSTOPPED | WNOWAIT | __WALL)) ||
            event.si_code != CLD_TRAPPED || waitpid(tracee->tid, &status, __WALL) < 0)
            return error_new("the process ended");
        if (WSTOPSIG(status) == SYSCALL_STOP)
            return NULL;
        signal = status >> 16 ? 0 : WSTOPSIG(status);
        tracee->stop_withheld |= signal == SIGSTOP;
        if (signal == SIGSTOP)
            signal = 0;
    }
}

struct error *tracee_finish_exec(struct tracee *tracee)
{
    TRY(run_to_syscall_stop(tracee));
    return tracee_capture(tracee);
}

void tracee_detach(struct tracee *tracee)
{
    ptrace(PTRACE_DETACH, tracee->tid, 0, 0);
    if (tracee->stop_withheld)
        SYS(tkill, tracee->tid, SIGSTOP);
}

void tracee_release(struct tracee *tracee)
{
    if (tracee->kill_on_release)
        kill(tracee->tid, SIGKILL);
    if (tracee->regs.rip)
        ptrace(PTRACE_SETREGS, tracee->tid, 0, &tracee->regs);
    tracee_detach(tracee);
}

void tracee_send(struct tracee *tracee, uint64_t pc, uint64_t sp)
{
    struct user_regs_struct regs = tracee->regs;
    regs.rip = pc;
    regs.rsp = sp;
    ptrace(PTRACE_SETREGS, tracee->tid, 0, &regs);
    set_mask(tracee, UINT64_MAX);
}

static void emit_stub(struct emitter *e, struct remote_calls *calls, const char *text)
{
    static const enum gpr clobbered[] = {RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11};
    struct cpu_state cpu = cpu_of(&calls->tracee->regs);
    uint64_t mask = e->address;
    emit_number(e, calls->tracee->start.signal_mask, sizeof mask);
    calls->text = e->address;
    emit_bytes(e, text, strlen(text) + 1);

    calls->stub = e->address;
    EMIT(e, 0x0f, 0x05); // syscall
    emit_constant(e, RAX, SYS_rt_sigprocmask);
    emit_constant(e, RDI, SIG_SETMASK);
    emit_constant(e, RSI, mask);
    emit_constant(e, RDX, 0);
    emit_constant(e, R10, sizeof mask);
    EMIT(e, 0x0f, 0x05);
    for (size_t i = 0; i < COUNT_OF(clobbered); i++)
        emit_constant(e, clobbered[i], cpu.gpr[clobbered[i]]);
    emit_far_jump(e, cpu.pc);
}

struct error *remote_calls_begin(struct remote_calls *calls, struct tracee *tracee, int memory,
                                 uint64_t vdso_end, const char *text)
{
    uint8_t code[CALL_STUB_SIZE] = {0};
    uint64_t place = vdso_end - sizeof code; // padding and section headers: nothing that runs
    *calls = (struct remote_calls){.tracee = tracee, .memory = memory, .place = place};
    emit_stub(&(struct emitter){code, place}, calls, text);
    if (!fd_pread_all(memory, calls->saved, sizeof code, place) ||
        !fd_pwrite_all(memory, code, sizeof code, place))
        return error_errno("cannot write to the process's vDSO");
    return NULL;
}

struct error *remote_call(struct remote_calls *calls, const char *what, uint64_t *result,
                          long number, const uint64_t args[6])
{
    struct tracee *tracee = calls->tracee;
    struct user_regs_struct regs = tracee->regs;
    regs.rip = calls->stub;
    regs.rax = number;
    regs.rdi = args[0];
    regs.rsi = args[1];
    regs.rdx = args[2];
    regs.r10 = args[3];
    regs.r8 = args[4];
    regs.r9 = args[5];
    if (ptrace(PTRACE_SETREGS, tracee->tid, 0, &regs))
        return error_errno("cannot steer thread %d", tracee->tid);
    set_mask(tracee, UINT64_MAX);
    TRY(run_to_syscall_stop(tracee));
    TRY(run_to_syscall_stop(tracee));
    if (ptrace(PTRACE_GETREGS, tracee->tid, 0, &regs))
        return error_errno("cannot read thread %d", tracee->tid);
    if (sys_failed((long)regs.rax)) {
        errno = (int)-regs.rax;
        return error_errno("%s in the process", what);
    }
    if (result)
        *result = regs.rax;
    return NULL;
}

void remote_calls_end(struct remote_calls *calls)
{
    set_mask(calls->tracee, calls->tracee->start.signal_mask);
    if (ptrace(PTRACE_SETREGS, calls->tracee->tid, 0, &calls->tracee->regs) == 0)
        (void)!fd_pwrite_all(calls->memory, calls->saved, sizeof calls->saved, calls->place);
}
