#include "record/remote_calls.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

#include "base/file.h"
#include "record/seccomp.h"
#include "runtime/sys.h"
#include "target/proc.h"
#include "translate/emit.h"

enum {
    MEMFD_EXECUTABLE = 0x10, // Linux 6.3; older kernels refuse the flag and need none
};

static void emit_stub(struct emitter *e, struct remote_calls *calls, const char *text)
{
    static const enum gpr clobbered[] = {RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11};
    struct cpu_state cpu = tracee_cpu_of(&calls->tracee->regs);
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
    if (calls->filters && filters_punish(calls->filters, number, args)) {
        errno = EACCES;
        return error_errno("its seccomp filter forbids %s as the recorder needs it", what);
    }
    struct user_regs_struct regs = tracee->regs;
    regs.rip = calls->stub;
    tracee_set_call(&regs, number, args);
    if (ptrace(PTRACE_SETREGS, tracee->tid, 0, &regs))
        return error_errno("cannot steer thread %d", tracee->tid);
    tracee_set_mask(tracee, UINT64_MAX);
    TRY(tracee_run_to_call(tracee));
    TRY(tracee_run_to_call(tracee));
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

struct error *remote_memory_file(struct remote_calls *calls, int dir, uint64_t *theirs, int *ours)
{
    struct error *err =
        REMOTE_CALL(calls, theirs, memfd_create, calls->text, MFD_CLOEXEC | MEMFD_EXECUTABLE);
    if (err && (err->number == EINVAL || err->number == EACCES)) {
        error_free(err);
        err = REMOTE_CALL(calls, theirs, memfd_create, calls->text, MFD_CLOEXEC);
    }
    TRY(err);
    SCOPED(free) char *name = xasprintf("fd/%" PRIu64, *theirs);
    if ((*ours = proc_open_file(dir, calls->tracee->tid, name, O_RDWR)) >= 0)
        return NULL;
    err = error_errno("cannot share memory with the process");
    error_free(REMOTE_CALL(calls, NULL, close, *theirs));
    return err;
}

void remote_calls_end(struct remote_calls *calls)
{
    tracee_set_mask(calls->tracee, calls->tracee->start.signal_mask);
    if (ptrace(PTRACE_SETREGS, calls->tracee->tid, 0, &calls->tracee->regs) == 0)
        (void)!fd_pwrite_all(calls->memory, calls->saved, sizeof calls->saved, calls->place);
}
