// Delivering signals to the program, and returning from them, as the kernel would.
#include "runtime/record/frames.h"

#include "runtime/record/frame_vectors.h"

enum {
    RED_ZONE = 128,
    CONTEXT_HAS_XSTATE = 1,
    CONTEXT_HAS_STACK_SEGMENT = 6,
    ALL_BUT_SEGMENTS = (1 << WORD_FS) - 1,
    TRAP_GENERAL_PROTECTION = 13,
    TRAP_PAGE_FAULT = 14,
    TRAP_DEBUG = 1,
    TRAP_BREAKPOINT = 3,
    TRAP_OVERFLOW = 4,
    PAGE_FAULT_FROM_USER = 4,
    PAGE_FAULT_FETCH = 0x10,
};
#define USER_SEGMENTS ((uint64_t)0x2b << 48 | 0x33)
#define STACK_DISARMS (1U << 31)

static void fill_context(const struct thread *t, struct signal_frame *frame, uint64_t vectors)
{
    memset(frame, 0, sizeof *frame);
    greg_t *gregs = frame->context.machine.gregs;
    frame->context.flags =
        CONTEXT_HAS_STACK_SEGMENT | (xsave_layout.parts ? CONTEXT_HAS_XSTATE : 0);
    frame->context.stack.ss_sp = t->signal_stack.ss_sp;
    frame->context.stack.ss_flags = t->signal_stack.ss_flags;
    frame->context.stack.ss_size = t->signal_stack.ss_size;
    for (unsigned word = 0; word <= WORD_PC; word++)
        gregs[context_index(word)] = (greg_t)t->cpu.word[word];
    gregs[REG_CSGSFS] = USER_SEGMENTS;
    gregs[REG_OLDMASK] = (greg_t)t->mask;
    frame->context.machine.fpregs = (fpregset_t)vectors;
    frame->context.mask = t->mask;
}

void resume_natively(struct thread *t)
{
    struct frame_vectors vectors;
    struct signal_frame frame;
    frame_vectors_save_for_any_size(&vectors);
    fill_context(t, &frame, (uint64_t)&vectors);
    return_through_frame(&frame.context);
}

bool on_signal_stack(const struct thread *t)
{
    return !(t->signal_stack.ss_flags & STACK_DISARMS) &&
           t->cpu.gpr[RSP] - (uint64_t)t->signal_stack.ss_sp - 1 < t->signal_stack.ss_size;
}

static void log_signal(struct thread *t, const siginfo_t *info, bool fatal)
{
    LOG_EFFECT(RECORD_SIGNAL, info->si_signo, zigzag(info->si_code),
               info->si_code > 0 && info->si_signo != SIGCHLD ? (uint64_t)info->si_addr : 0, fatal);
    log_time();
    t->place = PLACE_ANYWHERE;
    t->start.restart = false;
}

// The signal strikes again once the thread is back in its own state, so that a core shows that.
// The thread keeps the token, so no other runs on past the end of the trace.
_Noreturn static void die(struct thread *t, const siginfo_t *info)
{
    uint64_t all = UINT64_MAX;
    if (!t->is_vfork_child) {
        streams_flush();
        log_signal(t, info, true);
    }
    t->finished = true;
    SYS(rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    SYS(rt_sigaction, info->si_signo, &(struct signal_action){0}, NULL, sizeof all);
    if (!t->is_vfork_child)
        volatile_uncover(0, UINT64_MAX);
    t->mask = ~SIGNAL_BIT(info->si_signo);
    signal_requeue(info);
    resume_natively(t);
}

// Returns the frame's address, or 0 if the stack has no room.
static uint64_t push_frame(struct thread *t, const struct signal_action *action,
                           const struct fault *signal)
{
    uint64_t stack = (uint64_t)t->signal_stack.ss_sp, sp = t->cpu.gpr[RSP] - RED_ZONE;
    bool nested = on_signal_stack(t);
    bool switches = action->flags & SA_ONSTACK && t->signal_stack.ss_size && !nested;
    if (switches)
        sp = stack + t->signal_stack.ss_size;

    struct frame_vectors vectors;
    struct signal_frame frame;
    size_t vectors_size = frame_vectors_save(&vectors);
    uint64_t vectors_at = ALIGN_DOWN(sp - vectors_size, 64);
    uint64_t frame_at = ALIGN_DOWN(vectors_at - sizeof frame, 16) - 8;
    fill_context(t, &frame, vectors_at);
    frame.return_address = action->restorer;
    frame.info = signal->info;
    frame.context.machine.gregs[REG_ERR] = (greg_t)signal->error;
    frame.context.machine.gregs[REG_TRAPNO] = (greg_t)signal->trap;
    frame.context.machine.gregs[REG_CR2] = (greg_t)signal->address;
    if (((switches || nested) && frame_at <= stack) || !(action->flags & ACTION_HAS_RESTORER) ||
        !guest_write(vectors_at, &vectors, vectors_size) ||
        !guest_write(frame_at, &frame, sizeof frame))
        return 0;
    if (t->signal_stack.ss_flags & STACK_DISARMS)
        t->signal_stack = (stack_t){.ss_flags = SS_DISABLE};
    return frame_at;
}

static void enter_handler(struct thread *t, const struct signal_action *action, int number,
                          uint64_t frame)
{
    uint64_t *gpr = t->cpu.gpr;
    gpr[RAX] = 0;
    gpr[RDI] = number;
    gpr[RSI] = frame + offsetof(struct signal_frame, info);
    gpr[RDX] = frame + offsetof(struct signal_frame, context);
    gpr[RSP] = frame;
    t->cpu.pc = action->handler;
    t->cpu.flags &= ~(uint64_t)FLAG_DIRECTION;
    log_registers(t, ALL_BUT_SEGMENTS);
    vectors_initial(&t->vectors);
    vectors_load(&xsave_layout, &t->vectors);
    log_record(RECORD_VECTORS, NO_FIELDS, NULL, 0);

    t->mask = (t->has_waiting_mask ? t->waiting_mask : t->mask) | action->mask |
              (action->flags & SA_NODEFER ? 0 : SIGNAL_BIT(number));
    t->has_waiting_mask = false;
}

// Signals are blocked meanwhile, and the stop has been logged.
static void deliver(struct thread *t, struct fault signal)
{
    int number = signal.info.si_signo;
    struct signal_action *action = &t->process->actions[number];
    uint64_t frame = push_frame(t, action, &signal);
    if (!frame) {
        struct fault overflow = {.info = {.si_signo = SIGSEGV, .si_code = SI_KERNEL}};
        const struct signal_action *next = &t->process->actions[SIGSEGV];
        if (number == SIGSEGV || next->handler <= (uint64_t)SIG_IGN ||
            t->mask & SIGNAL_BIT(SIGSEGV))
            die(t, &overflow.info);
        deliver(t, overflow);
        return;
    }
    log_signal(t, &signal.info, false);
    enter_handler(t, action, number, frame);
    if (action->flags & SA_RESETHAND) {
        action->handler = (uint64_t)SIG_DFL;
        signal_install(number, action);
    }
}

void deliver_pending(struct thread *t)
{
    struct fault signal = {.info = t->pending};
    int number = signal.info.si_signo;
    const struct signal_action *action = &t->process->actions[number];
    if (action->handler > (uint64_t)SIG_IGN) {
        unfinished_interrupt(t, action);
        log_interrupt(t);
        deliver(t, signal);
    } else if (action->handler == (uint64_t)SIG_DFL && signal_is_fatal(number)) {
        log_interrupt(t);
        die(t, &signal.info);
    } else if (action->handler == (uint64_t)SIG_DFL && !(SIGNAL_BIT(number) & NEVER_BLOCKED)) {
        signal_requeue(&signal.info); // its handler has just gone
    }
    t->has_pending = false;
    signals_restore_mask(t);
}

void deliver_fault(struct thread *t)
{
    int number = t->fault.info.si_signo;
    windows_close(t);
    signals_block_all();
    if (t->has_pending) { // that one goes first, and the instruction faults again afterwards
        uint8_t last = 0;
        if ((t->fault.trap == TRAP_BREAKPOINT || t->fault.trap == TRAP_OVERFLOW) &&
            guest_read(&last, t->cpu.pc - 1, 1))
            t->cpu.pc -= last == 0xcc ? 1 : 2;
        t->cpu.pc -= t->fault.trap == TRAP_DEBUG;
        return;
    }
    log_interrupt(t);
    if (t->process->actions[number].handler <= (uint64_t)SIG_IGN || t->mask & SIGNAL_BIT(number))
        die(t, &(siginfo_t[]){t->fault.info}[0]);
    deliver(t, t->fault);
    signals_restore_mask(t);
}

void raise_fault(struct thread *t, int number, int code, uint64_t address)
{
    t->fault = (struct fault){.info = {.si_signo = number, .si_code = code}, .address = address};
    t->fault.info.si_addr = (void *)address;
    t->fault.trap = code == SI_KERNEL ? TRAP_GENERAL_PROTECTION : TRAP_PAGE_FAULT;
    if (code != SI_KERNEL)
        t->fault.error = PAGE_FAULT_FROM_USER | (address - t->cpu.pc < 16 ? PAGE_FAULT_FETCH : 0);
    deliver_fault(t);
}

void call_sigreturn(struct thread *t)
{
    struct signal_frame frame;
    struct packed_vectors packed;
    if (!guest_read(&frame.context, t->cpu.gpr[RSP], sizeof frame.context) ||
        !frame_vectors_read((uint64_t)frame.context.machine.fpregs, &t->vectors)) {
        raise_fault(t, SIGSEGV, SI_KERNEL, 0);
        return;
    }
    if (!signals_change_mask(t, frame.context.mask))
        return;
    log_call(t, SYS_rt_sigreturn, 0);
    t->place = PLACE_ANYWHERE;
    context_to_cpu(frame.context.machine.gregs, &t->cpu);
    signal_stack_set(t, &frame.context.stack);
    vectors_pack(&xsave_layout, &t->vectors, &packed);
    vectors_unpack(&xsave_layout, &packed, &t->vectors);
    vectors_load(&xsave_layout, &t->vectors);
    frame_vectors_restore_keys((uint64_t)frame.context.machine.fpregs);
    log_registers(t, ALL_BUT_SEGMENTS);
    log_vectors(&t->vectors);
}

long signal_stack_set(struct thread *t, const stack_t *wanted)
{
    enum {
        SMALLEST_STACK = 2048
    };
    unsigned mode = wanted->ss_flags & ~STACK_DISARMS;
    if (on_signal_stack(t))
        return -EPERM;
    if (mode > SS_DISABLE)
        return -EINVAL;
    if (mode != SS_DISABLE && wanted->ss_size < SMALLEST_STACK)
        return -ENOMEM;
    t->signal_stack = mode == SS_DISABLE ? (stack_t){.ss_flags = SS_DISABLE} : *wanted;
    t->signal_stack.ss_flags &= ~SS_ONSTACK;
    return 0;
}
