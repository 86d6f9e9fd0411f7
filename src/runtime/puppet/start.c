// Empties the address space that the puppet inherited from the engine, and begins the replay.
#include <sys/ucontext.h>

#include "runtime/puppet/puppet.h"

#define ADDRESS_SPACE_END (((uint64_t)1 << 47) - GUEST_PAGE)

// start.S knows this layout.
struct {
    _Alignas(64) char stack[65536];
    struct cpu_state cpu;
} puppet_stack;

static char signal_stack[32768];

// Faults of the recording are replayed by their position, so none should really happen.
static void on_fault(int number, siginfo_t *info, void *raw_context)
{
    greg_t *pc = &((ucontext_t *)raw_context)->uc_mcontext.gregs[REG_RIP];
    if (SHARED->reports_touches && number == SIGSEGV && info->si_code == SEGV_ACCERR) {
        CONTROL->word[0] = (uint64_t)info->si_addr;
        request(REQUEST_TOUCHED);
        if (CONTROL->word[0])
            return;
    }
    if (*pc >= (greg_t)peek && *pc < (greg_t)peek_end) {
        *pc = (greg_t)peek_failed;
        return;
    }
    struct mark mark;
    bool in_guest = find_mark(*pc, &mark);
    if (in_guest)
        hot.cpu->pc = mark.pc;
    diverge(in_guest ? DIVERGED_FAULT : DIVERGED_RECORD, number, (uint64_t)info->si_addr);
}

static void catch_faults(void)
{
    static const uint8_t faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    const struct signal_action action = {(uint64_t)on_fault,
                                         SA_SIGINFO | SA_ONSTACK | ACTION_HAS_RESTORER,
                                         (uint64_t)runtime_signal_return, UINT64_MAX};
    uint64_t blocked = UINT64_MAX;
    SYS(sigaltstack, (&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}));
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        SYS(rt_sigaction, faults[i], &action, NULL, sizeof blocked);
        blocked &= ~((uint64_t)1 << (faults[i] - 1));
    }
    SYS(rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof blocked);
}

void puppet_start(void)
{
    catch_faults();
    SYS(munmap, 0, home);
    SYS(munmap, home + HOME_SIZE, ADDRESS_SPACE_END - (uint64_t)home - HOME_SIZE);
    hot.cpu = &puppet_stack.cpu;
    xsave_layout_read(&xsave_layout);
    if (!core_start(PUPPET_MEMORY_FD))
        diverge(DIVERGED_MEMORY, (uint64_t)home, 0);
    if (SHARED->has_checkpoints)
        checkpoint_sleep(0);
    apply_effects();
    clock_advance(SHARED->ticks_to_keyframe);
    proceed(NULL);
    runtime_enter_cache();
}
