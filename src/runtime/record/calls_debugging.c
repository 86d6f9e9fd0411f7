// Calls that debuggers and hot patchers make, on other processes or on their own, and the naming
// of another thread, which also goes through /proc.
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "runtime/record/calls.h"

// The kernel has written there for the program, whatever the protection.
static void log_patch(struct thread *t, uint64_t address, uint64_t size)
{
    if (prepare_change(t, page_down(address), page_up(address + size) - page_down(address)))
        log_memory(address, size, WRITE_BY_FORCE);
}

static void record_write_to_memory(struct thread *t, const struct call *call)
{
    uint64_t address =
        call->number == SYS_write ? (uint64_t)SYS(lseek, own_memory_fd, 0, 1) : call->args[3];
    long size = call_record(t, call, RULE(QUICK));
    if (size > 0)
        log_patch(t, address, size);
}

static void record_write_to_name(struct thread *t, const struct call *call)
{
    long size = call_record(t, call, RULE(QUICK));
    for (unsigned slot = 0; slot < slots_used && size >= 0; slot++) {
        struct thread *named = thread_at(slot);
        size_t length = MIN((size_t)size, sizeof named->name - 1);
        if (!named->live || named->tid != naming.tid)
            continue;
        memset(named->name, 0, sizeof named->name);
        if (guest_read(named->name, call->args[1], length))
            log_record(RECORD_NAME, FIELDS(slot + 1), named->name, length);
    }
}

static void record_write_to_process(struct thread *t, const struct call *call)
{
    bool own = !SYS(tgkill, SYS(getpid), call->args[0], 0);
    guards_remove(t, 0, own ? UINT64_MAX : 0);
    long size = call_record(t, call, RULE(QUICK));
    struct iovec part;
    for (uint64_t at = call->args[3]; own && size > 0 && guest_read(&part, at, sizeof part);
         at += sizeof part, size -= (long)part.iov_len)
        log_patch(t, (uint64_t)part.iov_base, MIN(part.iov_len, (uint64_t)size));
}

static struct call_rule ptrace_rule(const struct call *call)
{
    switch (call->args[0]) {
    case PTRACE_PEEKTEXT ... PTRACE_PEEKUSER:
    case PTRACE_GETEVENTMSG:
    case PTRACE_GETSIGMASK:
        return RULE(QUICK, {FIXED(3, 8)});
    case PTRACE_GETREGS:
        return RULE(QUICK, {FIXED(3, sizeof(struct user_regs_struct))});
    case PTRACE_GETFPREGS:
        return RULE(QUICK, {FIXED(3, sizeof(struct user_fpregs_struct))});
    case PTRACE_GETSIGINFO:
        return RULE(QUICK, {FIXED(3, sizeof(siginfo_t))});
    case PTRACE_GETREGSET:
    case PTRACE_SETREGSET:
        return RULE(QUICK, {UPDATED(3, sizeof(struct iovec))});
    case PTRACE_GET_SYSCALL_INFO:
        return RULE(QUICK, {BYTES(3, 2)});
    case PTRACE_POKETEXT ... PTRACE_SINGLESTEP:
    case PTRACE_SETREGS:
    case PTRACE_SETFPREGS ... PTRACE_DETACH:
    case PTRACE_SYSCALL:
    case PTRACE_SETOPTIONS:
    case PTRACE_SETSIGINFO:
    case PTRACE_SEIZE ... PTRACE_LISTEN:
    case PTRACE_SETSIGMASK:
        return RULE(QUICK);
    default: // among them PTRACE_TRACEME: a debugger would see translated code
        return RULE(UNKNOWN_CALL);
    }
}

static void record_ptrace(struct thread *t, const struct call *call)
{
    bool about_to_exec = t->is_vfork_child && call->args[0] == PTRACE_TRACEME;
    struct call_rule rule = about_to_exec ? RULE(QUICK) : ptrace_rule(call);
    struct iovec set;
    if (rule.blocking == UNKNOWN_CALL)
        call_refuse(t, call);
    else if (!call_record(t, call, rule) && call->args[0] == PTRACE_GETREGSET &&
             guest_read(&set, call->args[3], sizeof set))
        log_memory((uint64_t)set.iov_base, set.iov_len, WRITE_BY_KERNEL);
}

bool record_debugging_call(struct thread *t, struct call *call)
{
    if ((call->number == SYS_write || call->number == SYS_pwrite64) && own_memory_fd &&
        (int)call->args[0] == own_memory_fd)
        record_write_to_memory(t, call);
    else if (call->number == SYS_write && naming.tid && (int)call->args[0] == naming.fd)
        record_write_to_name(t, call);
    else if (call->number == SYS_process_vm_writev)
        record_write_to_process(t, call);
    else if (call->number == SYS_ptrace)
        record_ptrace(t, call);
    else
        return false;
    return true;
}
