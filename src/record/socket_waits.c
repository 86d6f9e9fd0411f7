#include "record/socket_waits.h"

#include <fcntl.h>
#include <sys/ptrace.h>

#include "base/file.h"
#include "record/living.h"
#include "runtime/record/call_kinds.h"
#include "target/proc.h"

void socket_wait_take_back(struct tracee *thread)
{
    const struct cpu_state *cpu = &thread->start.cpu;
    struct way_back back;
    uint64_t lingering; // in the lower half
    if (cpu->gpr[RAX] != SYS_poll ||
        cpu->gpr[RDI] != cpu->gpr[RBX] + offsetof(struct way_back, socket) ||
        !tracee_read(thread, cpu->gpr[RBX], &back, sizeof back) || back.magic != WAY_BACK_MAGIC ||
        back.poll_pc != cpu->pc ||
        !tracee_read(thread, back.lingering, &lingering, sizeof lingering))
        return;
    struct user_regs_struct regs = thread->regs;
    tracee_set_call(&regs, (long)back.number, back.args);
    regs.rbx = back.rbx;
    regs.rip = back.pc - SYSCALL_SIZE;
    if (ptrace(PTRACE_SETREGS, thread->tid, 0, &regs))
        return;
    ptrace(PTRACE_POKEDATA, thread->tid, back.lingering, lingering - 1);
    thread->regs = regs;
    thread->start.cpu = tracee_cpu_of(&regs);
    thread->start.waiting = thread->has_socket_timeout = true;
    thread->start.restart = false;
    thread->wait_began = (thread->wait_began ?: monotonic_ns()) - back.waited_ns;
}

// The process asks, because taking a copy of a socket moves it to our classes of network traffic.
static uint64_t ask_timeout_ms(struct tracee *thread, struct remote_calls *calls)
{
    const uint64_t *gpr = thread->start.cpu.gpr;
    struct timeval whole = {0};
    uint64_t answer = ALIGN_DOWN(gpr[RSP] - RED_ZONE - sizeof whole, sizeof whole);
    uint64_t size = answer - sizeof size;
    if (ptrace(PTRACE_POKEDATA, thread->tid, size, sizeof whole))
        return 0;
    SCOPED(error_free)
    struct error *err = REMOTE_CALL(calls, NULL, getsockopt, gpr[RDI], SOL_SOCKET,
                                    socket_timeout_of((long)gpr[RAX]), answer, size);
    return !err && tracee_read(thread, answer, &whole, sizeof whole) ? socket_timeout_ms(whole) : 0;
}

bool socket_wait_needs_runtime(struct recorder *recorder, struct tracee *thread)
{
    if (!thread->stopped || !thread->has_socket_timeout || !thread->wait_began ||
        !filters_spare_sockets(&recorder->filters))
        return false;
    if (recorder_will_return(recorder))
        return true;
    SCOPED(close)
    int memory = living_open_memory(recorder->dir, O_RDWR);
    DEFER(mappings_deinit) struct mappings mappings = {0};
    SCOPED(error_free) struct error *err = mappings_init(&mappings, recorder->dir, recorder->pid);
    const struct mapping *vdso = err ? NULL : mappings_labelled(&mappings, "[vdso]");
    struct remote_calls calls;
    if (!vdso || (err = remote_calls_begin(&calls, thread, memory, vdso->region.end, "")))
        return false;
    uint64_t whole = ask_timeout_ms(thread, &calls);
    remote_calls_end(&calls);
    return socket_timeout_is_kept(whole, monotonic_ns() - thread->wait_began, false);
}
