// Catching signals. Our handler stands in for the program's and only takes note; the program's
// own runs later, from a place that replay can find (frames.c).
#include <ucontext.h>

#include "runtime/record/frames.h"

#define HARMLESS_BY_DEFAULT                                                                        \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) |       \
     SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

_Atomic uint64_t signals_held_for_process;

static bool within(greg_t address, const char *start, const char *end)
{
    return (const char *)address >= start && (const char *)address < end;
}

static void set_action(int number, const struct signal_action *action)
{
    SYS(rt_sigaction, number, action, NULL, sizeof action->mask);
}

static void leave_translated_code(struct thread *t, greg_t *gregs, const struct mark *mark)
{
    context_to_cpu(gregs, &t->cpu);
    t->cpu.pc = mark->pc;
    if (mark->spilled) {
        t->cpu.gpr[RCX] = hot.rcx;
        t->cpu.gpr[R11] = hot.r11;
    }
    if (mark->scratch != NO_REGISTER)
        t->cpu.gpr[mark->scratch] = hot.scratch;
    if (t->fault.info.si_addr == (void *)gregs[REG_RIP])
        t->fault.info.si_addr = (void *)mark->pc;
    gregs[REG_RIP] = (greg_t)fault_entry;
    gregs[REG_RSP] = (greg_t)t;
    gregs[REG_EFL] = FLAGS_ALWAYS;
}

static void on_fault(struct thread *t, const siginfo_t *info, greg_t *gregs)
{
    struct mark mark;
    uint64_t address = (uint64_t)info->si_addr;
    if (info->si_signo == SIGSEGV && within(gregs[REG_RIP], home, home + HOME_PRIVATE) &&
        guards_open(address, address + 1))
        return; // our own write can now go through
    t->fault = (struct fault){*info, gregs[REG_ERR], gregs[REG_TRAPNO], gregs[REG_CR2]};
    if (within(gregs[REG_RIP], safe_exchange_start, safe_end))
        gregs[REG_RIP] = (greg_t)safe_exchange_failed;
    else if (within(gregs[REG_RIP], safe_start, safe_end))
        gregs[REG_RIP] = (greg_t)safe_failed;
    else if (find_mark(gregs[REG_RIP], &mark))
        leave_translated_code(t, gregs, &mark);
    else // our own fault: let it happen again, and leave a core
        set_action(info->si_signo, &(struct signal_action){0});
}

// The kernel would have given a signal for the whole process to a thread that wants it.
static void hold(struct thread *t, const siginfo_t *info)
{
    uint64_t bit = SIGNAL_BIT(info->si_signo);
    if (info->si_code == SI_TKILL || !(t->mask & bit) || t->is_vfork_child) {
        t->held |= bit;
        return;
    }
    for (unsigned slot = 0; slot < slots_used; slot++) {
        const struct thread *other = thread_at(slot);
        if (other->live && !(other->mask & bit) && !SYS(tkill, other->tid, info->si_signo))
            return;
    }
    signals_held_for_process |= bit;
    for (unsigned slot = 0; slot < slots_used; slot++)
        if (thread_at(slot)->awaits_signal)
            thread_kick(thread_at(slot));
}

static void on_signal(int number, siginfo_t *info, void *raw_context)
{
    ucontext_t *context = raw_context;
    greg_t *gregs = context->uc_mcontext.gregs;
    struct thread *t =
        (struct thread *)(((uint64_t)raw_context & -(uint64_t)THREAD_BLOCK_SIZE) + THREAD_OFFSET);
    if (SIGNAL_BIT(number) & NEVER_BLOCKED && info->si_code > 0) {
        on_fault(t, info, gregs);
        return;
    }
    bool is_kick = number == SIGBUS && info->si_code == SI_QUEUE && info->si_int == KICK_VALUE;
    bool cannot_wait = SIGNAL_BIT(number) & NEVER_BLOCKED;
    if (!is_kick && cannot_wait && (t->has_pending || t->mask & SIGNAL_BIT(number))) {
        hold(t, info);
    } else if (!is_kick) {
        t->pending = *info;
        t->has_pending = true;
        // The kernel keeps the others until this one has been delivered.
        context->uc_sigmask.__val[0] = ~NEVER_BLOCKED;
    }
    t->kicked |= is_kick;
    t->attention = 1;
    if ((size_t)number < COUNT_OF(SHARED->caught_at))
        SHARED->caught_at[number] = __builtin_ia32_rdtsc();
    if (within(gregs[REG_RIP], syscall_window_start, syscall_window_end))
        gregs[REG_RIP] = (greg_t)syscall_interrupted;
}

// A namespace's first process is immune.
bool signal_is_fatal(int number)
{
    return !(SIGNAL_BIT(number) & HARMLESS_BY_DEFAULT) && SYS(getpid) != 1;
}

// A signal that would end the process is caught too, so that the trace ends where it struck.
static bool is_caught(int number, const struct signal_action *action)
{
    if (SIGNAL_BIT(number) & NEVER_BLOCKED)
        return true;
    if (action->handler == (uint64_t)SIG_DFL)
        return signal_is_fatal(number);
    return action->handler != (uint64_t)SIG_IGN;
}

void signal_install(int number, const struct signal_action *action)
{
    const struct signal_action ours = {
        .handler = (uint64_t)on_signal,
        .flags = SA_SIGINFO | SA_ONSTACK | ACTION_HAS_RESTORER |
                 (action->flags & (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT)),
        .restorer = (uint64_t)runtime_signal_return,
        .mask = UINT64_MAX,
    };
    set_action(number, is_caught(number, action) ? &ours : action);
}

void signals_take_over(struct process *process)
{
    for (int number = 1; number < SIGNAL_LIMIT; number++) {
        struct signal_action *action = &process->actions[number];
        SYS(rt_sigaction, number, NULL, action, sizeof action->mask);
        if (is_caught(number, action))
            signal_install(number, action);
    }
}

void signals_give_back(const struct process *process)
{
    // Ignoring it discards any kick that is still on its way.
    set_action(SIGBUS, &(struct signal_action){.handler = (uint64_t)SIG_IGN});
    for (int number = 1; number < SIGNAL_LIMIT; number++)
        if (is_caught(number, &process->actions[number]))
            set_action(number, &process->actions[number]);
}

// A kick for the process waits for the thread that the kernel woke. If an exec ended that thread
// first, the kick would kill the new program. Unblocking it makes the caller take it instead.
static void take_pending_kick(void)
{
    uint64_t kick = SIGNAL_BIT(SIGBUS);
    SYS(rt_sigprocmask, SIG_BLOCK, &kick, NULL, sizeof kick);
    SYS(rt_sigprocmask, SIG_UNBLOCK, &kick, NULL, sizeof kick);
}

void signals_prepare_exec(const struct thread *t, bool undo)
{
    uint64_t blocked = t->mask & NEVER_BLOCKED;
    if (!undo)
        take_pending_kick();
    SYS(rt_sigprocmask, undo ? SIG_UNBLOCK : SIG_BLOCK, &blocked, NULL, sizeof blocked);
    for (uint64_t left = NEVER_BLOCKED; left; left &= left - 1) {
        int number = __builtin_ctzll(left) + 1;
        const struct signal_action *action = &t->process->actions[number];
        if (action->handler == (uint64_t)SIG_IGN)
            (undo ? signal_install : set_action)(number, action);
    }
}

static void set_real_mask(uint64_t mask)
{
    SYS(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

bool signals_change_mask(struct thread *t, uint64_t mask)
{
    uint64_t real = mask & ~NEVER_BLOCKED;
    struct call call = {SYS_rt_sigprocmask, {SIG_SETMASK, (uint64_t)&real, 0, sizeof real}};
    if (safe_syscall(&t->attention, &call) == INTERRUPTED)
        return false;
    t->mask = mask & ~(SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP));
    signals_release_held(t, ~mask);
    return true;
}

void signals_block_all(void)
{
    set_real_mask(~NEVER_BLOCKED);
}

void signals_shut_out(void)
{
    set_real_mask(UINT64_MAX);
}

void signals_restore_mask(struct thread *t)
{
    if (t->has_pending)
        return;
    set_real_mask(t->mask & ~NEVER_BLOCKED);
    signals_release_held(t, ~t->mask);
}

void signals_release_held(struct thread *t, uint64_t allowed)
{
    if (signals_held_for_process && !t->is_vfork_child)
        t->held |= atomic_fetch_and(&signals_held_for_process, ~allowed) & allowed;
    for (uint64_t ready = t->held & allowed; ready; ready &= ready - 1) {
        t->held &= ~(ready & -ready);
        SYS(tkill, t->tid, __builtin_ctzll(ready) + 1);
    }
}

void signals_drop_held(struct thread *t, int number)
{
    t->held &= ~SIGNAL_BIT(number);
    signals_held_for_process &= ~SIGNAL_BIT(number);
}

void signal_requeue(const siginfo_t *info)
{
    SYS(rt_tgsigqueueinfo, SYS(getpid), SYS(gettid), info->si_signo, info);
}

void thread_kick(const struct thread *t)
{
    siginfo_t info = {.si_signo = SIGBUS, .si_code = SI_QUEUE};
    info.si_int = KICK_VALUE;
    SYS(rt_tgsigqueueinfo, SYS(getpid), t->tid, SIGBUS, &info);
}
