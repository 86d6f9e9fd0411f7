// What the recording runtime does at each exit from translated code.
#include "runtime/cpuid_filter.h"
#include "runtime/record/runtime.h"

enum {
    POLL_TICKS = 8192, // for each counter: bounds how long a signal or a waiting thread waits
    CHAOS_POLL_BITS = 12,
    MOST_STEPS_BEFORE_SWITCH = 24,
    POLL_TIME_CYCLES = 16000000,
    PROMOTION_PAUSE_CYCLES = 4000, // for each one so far
    VOLATILE_CODE_AHEAD = 256,
    METHOD_BEHIND = 64,
    METHOD_AHEAD = 16384,
};

static uint64_t random_state;

uint64_t random_below(uint64_t limit)
{
    random_state += 0x9e3779b97f4a7c15;
    return checksum_mix(checksum_mix(SHARED->seed, random_state), 0) % limit;
}

static void refill(unsigned counter)
{
    clock_allow(counter,
                SHARED->chaos ? 1 + random_below(1 << random_below(CHAOS_POLL_BITS)) : POLL_TICKS);
}

void clock_start(void)
{
    clock_advance(SHARED->clock);
    for (unsigned i = 0; i < COUNTER_COUNT; i++)
        refill(i);
}

bool ask_or_end(struct thread *t, uint32_t request)
{
    bool answered = ask(request);
    if (!answered)
        end_recording(t, outside_alive() ? END_NO_MEMORY : END_RECORDER_GONE, 0);
    return answered;
}

static bool must_end(void)
{
    return ending || atomic_load_explicit(&SHARED->stop_wanted, memory_order_relaxed) ||
           !outside_alive();
}

void thread_continue(struct thread *t)
{
    if (window_is_new) {
        window_is_new = false;
        go_to(TABLE_STEP);
        return;
    }
    windows_close(t);
    for (;;) {
        if (keyframe_is_due())
            keyframe_take(t);
        t->attention = t->kicked = false;
        if (guards_unsettled)
            guards_settle(t);
        if (atomic_load_explicit(&SHARED->errands, memory_order_relaxed))
            errands_run(t);
        if (must_end()) {
            end_recording(t, outside_alive() ? END_ASKED : END_RECORDER_GONE, 0);
            leave(t);
        }
        if (!t->has_pending)
            break;
        deliver_pending(t);
    }
    if (twin && SHARED->twin_released && !t->is_vfork_child)
        twin_reap();
    t->has_waiting_mask = false;
    go_to(t->steps_left ? TABLE_STEP : TABLE_JUMP);
}

// Ticks fall at the ends of loops, where a race seldom shows, so a few more instructions run first.
static void preempt(struct thread *t)
{
    t->steps_left = (unsigned)random_below(MOST_STEPS_BEFORE_SWITCH);
    if (!t->steps_left)
        token_yield(t);
    thread_continue(t);
}

// New entries go to the front of their chains, and in a large program they bury the busy ones.
// Two busy targets may share a slot for good, so the pause between requests grows.
static void promote_return(struct thread *t)
{
    static uint64_t promotions, pause_end;
    uint64_t target;
    if (!guest_read(&target, t->cpu.gpr[RSP], sizeof target) ||
        TABLES->first_return[target % TABLE_SLOTS] == (uint16_t)(target / TABLE_SLOTS) ||
        __builtin_ia32_rdtsc() < pause_end)
        return;
    CONTROL->word[0] = target;
    ask_or_end(t, REQUEST_PROMOTE);
    pause_end = __builtin_ia32_rdtsc() + ++promotions * PROMOTION_PAUSE_CYCLES;
}

static void exit_tick(struct thread *t, const struct exit_record *record)
{
    t->place = PLACE_TICK;
    clock_untake(record);
    refill(counter_for(record->pc));
    if (record->detail)
        promote_return(t);
    if (time_is_due(POLL_TIME_CYCLES)) {
        log_interrupt(t);
        log_time();
    }
    if (t->attention || must_end() || keyframe_is_due())
        thread_continue(t);
    else if (slice_is_over())
        preempt(t);
    else
        go_through_tick(record);
}

static void exit_long_string(const struct thread *t, const struct exit_record *record)
{
    if (t->attention || must_end() || keyframe_is_due() || slice_is_over() ||
        time_is_due(POLL_TIME_CYCLES))
        for (unsigned i = 0; i < COUNTER_COUNT; i++)
            clock_allow(i, 0);
    go_on_at(exit_link(record));
}

static void exit_step(struct thread *t, const struct exit_record *record)
{
    clock_advance(record->detail);
    if (t->steps_left && !--t->steps_left)
        token_yield(t);
    thread_continue(t);
}

// Code in volatile memory is an input like any other read from there. A JIT puts a method's header
// before it and its unwind table after it: only a debugger may ever read those, so they come along.
static bool prepare_volatile_code(struct thread *t, const struct volatile_range *range)
{
    uint64_t pc = t->cpu.pc, end = MIN(pc + VOLATILE_CODE_AHEAD, page_up(pc + 16));
    const struct volatile_range *last = volatile_at(end - 1);
    if (!last || last->alias != range->alias || !(last->access & PROT_EXEC))
        end = range->end;
    if (!(range->access & PROT_EXEC)) {
        raise_fault(t, SIGSEGV, SEGV_ACCERR, pc);
        return false;
    }
    uint64_t from = MAX(page_down(pc - METHOD_BEHIND), range->start);
    uint64_t to = MAX(MIN(page_up(pc + METHOD_AHEAD), range->end), end);
    if (!volatile_refresh(t, from, to, false) && !volatile_refresh(t, pc, end, false)) {
        raise_fault(t, SIGBUS, BUS_ADRERR, pc);
        return false;
    }
    CONTROL->translate.shadow = pc + range->shadow;
    CONTROL->translate.real = pc + range->alias;
    CONTROL->translate.size = end - pc;
    return true;
}

static void exit_untranslated(struct thread *t, const struct exit_record *record)
{
    prepare_translation(record);
    const struct volatile_range *range = volatile_at(t->cpu.pc);
    if ((!range || prepare_volatile_code(t, range)) && ask_or_end(t, REQUEST_TRANSLATE)) {
        uint64_t answer = CONTROL->word[0], address = CONTROL->word[1];
        if (answer == TRANSLATED) {
            go_on_at(address);
            return;
        }
        if (answer == NO_ANSWER)
            end_recording(t, END_NO_MEMORY, 0);
        else if ((uint64_t)((int64_t)address >> 47) + 1 > 1) // not canonical
            raise_fault(t, SIGSEGV, SI_KERNEL, 0);
        else
            raise_fault(t, SIGSEGV, answer == NOT_MAPPED ? SEGV_MAPERR : SEGV_ACCERR, address);
    }
    thread_continue(t);
}

static void finish_input(struct thread *t, uint64_t next_pc, uint32_t words)
{
    log_instruction(t);
    t->cpu.pc = next_pc;
    log_registers(t, words);
}

static void exit_input(struct thread *t, const struct exit_record *record)
{
    finish_input(t, record->pc + record->length, record->detail | 1 << WORD_FLAGS);
    if (record->operand_count)
        log_memory(operand_address(&record->operand[0], &t->cpu), record->operand[0].size,
                   WRITE_BY_KERNEL);
}

static void exit_cpuid(struct thread *t, const struct exit_record *record)
{
    uint64_t *gpr = t->cpu.gpr;
    uint32_t leaf = (uint32_t)gpr[RAX], subleaf = (uint32_t)gpr[RCX], r[4];
    __cpuid_count(leaf, subleaf, r[0], r[1], r[2], r[3]);
    cpuid_filter(leaf, subleaf, SHARED->cpu_level, r);
    gpr[RAX] = r[0];
    gpr[RBX] = r[1];
    gpr[RCX] = r[2];
    gpr[RDX] = r[3];
    finish_input(t, record->pc + record->length, 1 << RAX | 1 << RBX | 1 << RCX | 1 << RDX);
}

static void exit_iret(struct thread *t)
{
    enum {
        CODE_SEGMENT_64 = 0x33
    };
    struct {
        uint64_t pc, code_segment, flags, sp, stack_segment;
    } frame;
    if (!guest_read(&frame, t->cpu.gpr[RSP], sizeof frame) ||
        (uint16_t)frame.code_segment != CODE_SEGMENT_64) {
        end_recording(t, END_32_BIT, t->cpu.pc);
        return;
    }
    t->cpu.flags = (frame.flags & FLAGS_CHANGEABLE) | FLAGS_ALWAYS;
    t->cpu.gpr[RSP] = frame.sp;
    finish_input(t, frame.pc, 1 << RSP | 1 << WORD_FLAGS | 1 << WORD_PC);
}

void runtime_exit(const struct exit_record *record)
{
    struct thread *t = token_holder;
    t->cpu.pc = exit_pc(record);
    t->place = PLACE_ANYWHERE;
    switch (record->kind) {
    case EXIT_MISS:
    case EXIT_LINK:
    case EXIT_STALE:
        exit_untranslated(t, record);
        return;
    case EXIT_TICK:
    case EXIT_TICK_TAKEN:
        exit_tick(t, record);
        return;
    case EXIT_STEP:
    case EXIT_STEP_INDIRECT:
        exit_step(t, record);
        return;
    case EXIT_SAMPLE:
        exit_sample(t, record);
        return;
    case EXIT_ACCESS:
        exit_access(t, record);
        return;
    case EXIT_COMMIT:
        exit_commit(t, record);
        return;
    case EXIT_STRING:
        exit_string(t, record);
        return;
    case EXIT_LONG_STRING:
        exit_long_string(t, record);
        return;
    case EXIT_SYSCALL:
        exit_syscall(t);
        break;
    case EXIT_VDSO:
        exit_vdso(t, record->detail);
        break;
    case EXIT_INPUT:
        exit_input(t, record);
        break;
    case EXIT_CPUID:
        exit_cpuid(t, record);
        break;
    case EXIT_IRET:
        exit_iret(t);
        break;
    default:
        end_recording(t, record->detail == UNSUPPORTED_32_BIT ? END_32_BIT : END_INSTRUCTION,
                      t->cpu.pc);
    }
    if (slice_is_over())
        token_yield(t);
    thread_continue(t);
}

static bool at_repeated_string(const struct thread *t)
{
    bool repeated = false;
    for (uint8_t i = 0, byte; i < 15 && guest_read(&byte, t->cpu.pc + i, 1); i++) {
        if (byte == 0xf2 || byte == 0xf3)
            repeated = true;
        else if (byte >> 4 != 4 && (byte & 0xfc) != 0x64 && (byte & 0xe7) != 0x26) // no prefix
            return repeated && byte >= 0xa4 && byte <= 0xaf && (byte & 0xfe) != 0xa8;
    }
    return false;
}

void thread_faulted(void)
{
    struct thread *t = token_holder;
    t->place = at_repeated_string(t) ? PLACE_STRING : PLACE_ANYWHERE;
    if (hot.scatter_mask)
        scatter_log_progress(t);
    if (t->fault.info.si_signo == SIGTRAP && t->fault.info.si_code == TRAP_TRACE) {
        t->cpu.flags |= FLAG_TRAP;
        // The trace ends at the stop before, because a replay must not run with that flag.
        end_recording(NULL, END_SINGLE_STEP, t->cpu.pc);
    } else if (!fault_is_ours(t)) {
        deliver_fault(t);
    }
    thread_continue(t);
}
