// Calls about signals. The program sees its own handlers, mask and alternate stack, never ours.
#include "runtime/record/calls.h"

#define UNSTOPPABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))

enum {
    MASK_SIZE = 8
};

// Finishes an emulated call that hands back an old value at `address`, unless that is 0.
static void finish_with_old(struct thread *t, const struct call *call, long result,
                            uint64_t address, const void *old, size_t size)
{
    if (!result && address && !(guest_can_write(address) && guest_can_write(address + size - 1)))
        result = -EFAULT;
    call_finish(t, call, result);
    if (!result && address)
        guest_write(address, old, size);
}

static void record_sigaction(struct thread *t, const struct call *call)
{
    int number = (int)call->args[0];
    struct signal_action wanted, old = {0};
    long result = 0;
    if (number < 1 || number >= SIGNAL_LIMIT || call->args[3] != MASK_SIZE ||
        (call->args[1] && SIGNAL_BIT(number) & UNSTOPPABLE))
        result = -EINVAL;
    else if (call->args[1] && !guest_read(&wanted, call->args[1], sizeof wanted))
        result = -EFAULT;
    else
        old = t->process->actions[number];
    if (!result && call->args[1]) {
        wanted.mask &= ~UNSTOPPABLE;
        wanted.flags &= UINT32_MAX;
        t->process->actions[number] = wanted;
        signal_install(number, &wanted);
        if (wanted.handler == (uint64_t)SIG_IGN)
            signals_drop_held(t, number);
    }
    finish_with_old(t, call, result, call->args[2], &old, sizeof old);
}

static void record_sigprocmask(struct thread *t, const struct call *call)
{
    uint64_t old = t->mask, set;
    unsigned how = (unsigned)call->args[0];
    long result = 0;
    if (call->args[3] != MASK_SIZE || (call->args[1] && how > SIG_SETMASK))
        result = -EINVAL;
    else if (call->args[1] && !guest_read(&set, call->args[1], sizeof set))
        result = -EFAULT;
    else if (call->args[1] && !signals_change_mask(t, how == SIG_BLOCK     ? old | set
                                                      : how == SIG_UNBLOCK ? old & ~set
                                                                           : set))
        return;
    finish_with_old(t, call, result, call->args[2], &old, sizeof old);
}

static void record_sigaltstack(struct thread *t, const struct call *call)
{
    stack_t wanted, old;
    memset(&old, 0, sizeof old);
    old.ss_sp = t->signal_stack.ss_sp;
    old.ss_size = t->signal_stack.ss_size;
    old.ss_flags = t->signal_stack.ss_flags | (on_signal_stack(t) ? SS_ONSTACK : 0);
    long result = 0;
    if (call->args[0])
        result = guest_read(&wanted, call->args[0], sizeof wanted) ? signal_stack_set(t, &wanted)
                                                                   : -EFAULT;
    finish_with_old(t, call, result, call->args[1], &old, sizeof old);
}

static void record_sigpending(struct thread *t, const struct call *call)
{
    uint64_t set = 0;
    long result = SYS(rt_sigpending, &set, call->args[1]);
    set |= t->held | signals_held_for_process;
    finish_with_old(t, call, result, call->args[1] ? call->args[0] : 0, &set, call->args[1]);
}

// A signal that we hold for the thread is not among those that the kernel could hand it.
static bool take_held(struct thread *t, const struct call *call)
{
    uint64_t set;
    if (!guest_read(&set, call->args[0], sizeof set) ||
        !(set &= t->held | signals_held_for_process))
        return false;
    siginfo_t info = {.si_signo = __builtin_ctzll(set) + 1, .si_code = SI_USER};
    signals_drop_held(t, info.si_signo);
    call_finish(t, call, info.si_signo);
    if (call->args[1])
        guest_write(call->args[1], &info, sizeof info);
    return true;
}

// Passes a copy of the set at *address that leaves out the signals that we need.
// `in_force` says that the set is the thread's mask while the call waits.
static void record_with_set(struct thread *t, struct call *call, uint64_t *address, bool in_force)
{
    uint64_t set, real;
    bool given = *address && guest_read(&set, *address, sizeof set);
    if (given) {
        real = set & ~NEVER_BLOCKED;
        *address = (uint64_t)&real;
    }
    struct cpu_state before = t->cpu;
    if (call_record(t, call, rule_of_call(call)) == -EINTR && given && in_force && t->has_pending) {
        t->waiting_mask = set & ~UNSTOPPABLE;
        t->has_waiting_mask = true;
        t->cpu_at_wait = before;
    }
}

static void record_pselect(struct thread *t, struct call *call)
{
    struct {
        uint64_t address, size;
    } set = {0};
    if (call->args[5] && guest_read(&set, call->args[5], sizeof set))
        call->args[5] = (uint64_t)&set;
    record_with_set(t, call, &set.address, true);
}

bool record_signal_call(struct thread *t, struct call *call)
{
    switch (call->number) {
    case SYS_rt_sigaction:
        record_sigaction(t, call);
        return true;
    case SYS_rt_sigprocmask:
        record_sigprocmask(t, call);
        return true;
    case SYS_sigaltstack:
        record_sigaltstack(t, call);
        return true;
    case SYS_rt_sigreturn:
        call_sigreturn(t);
        return true;
    case SYS_rt_sigpending:
        record_sigpending(t, call);
        return true;
    case SYS_rt_sigtimedwait:
        t->awaits_signal = true;
        if (!take_held(t, call))
            record_with_set(t, call, &call->args[0], false);
        t->awaits_signal = false;
        return true;
    case SYS_rt_sigsuspend:
        record_with_set(t, call, &call->args[0], true);
        return true;
    case SYS_signalfd:
    case SYS_signalfd4:
        record_with_set(t, call, &call->args[1], false);
        return true;
    case SYS_ppoll:
        record_with_set(t, call, &call->args[3], true);
        return true;
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
        record_with_set(t, call, &call->args[4], true);
        return true;
    case SYS_pselect6:
        record_pselect(t, call);
        return true;
    default:
        return false;
    }
}
