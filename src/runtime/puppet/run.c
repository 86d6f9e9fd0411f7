// Runs the guest to the next stop of the log, or to the goal.
#include "runtime/puppet/puppet.h"

enum {
    LONGEST_RUN = 1 << 22, // ticks for each counter, between looks at stop_wanted
    SYSCALL_LENGTH = 2,
};

uint64_t steps;
struct place last_stop;
enum record_kind last_stop_kind;

static bool stepping;  // rather than running at full speed
static bool in_string; // a repeated string instruction is running part of its way

struct place place_now(void)
{
    return (struct place){
        {clock_now(), steps}, hot.cpu->pc, hot.cpu->gpr[RSP], running_thread_id()};
}

void note_progress(void)
{
    SHARED->position = (struct position){clock_now(), steps};
}

void request(uint32_t kind)
{
    note_progress();
    if (!ask(kind))
        SYS(exit_group, 1);
    apply_protections();
}

void diverge(enum divergence what, uint64_t expected, uint64_t found)
{
    for (;;) {
        memcpy(CONTROL->word, (uint64_t[]){what, hot.cpu->pc, expected, found}, 4 * sizeof found);
        request(REQUEST_DIVERGED);
    }
}

// The stop's ticks have been turned into the clock's value there.
static uint64_t stop_clock(void)
{
    return next_stop.field[STOP_TICKS];
}

static void check_stop(enum record_kind kind, uint64_t checksum)
{
    if (next_stop.kind != kind || stop_clock() != clock_now())
        diverge(DIVERGED_PATH, stop_clock(), 0);
    if (next_stop.field[STOP_CHECKSUM] != checksum)
        diverge(DIVERGED_REGISTERS, 0, 0);
    hits_finish();
    last_stop = place_now();
    last_stop_kind = kind;
    SHARED->previous = last_stop.position;
}

static void pass_stop(void)
{
    clock_advance(1);
    steps = 0;
    apply_effects();
}

static void stop_for(enum stop_reason reason)
{
    save_running_thread();
    for (;;) {
        CONTROL->word[0] = reason;
        request(REQUEST_STOPPED);
        if (CONTROL->word[0] != ORDER_CHECKPOINT)
            return;
        checkpoint_leave(CONTROL->word[1]);
    }
}

static bool at_interrupt(uint64_t now)
{
    return next_stop.kind == RECORD_INTERRUPT && now == stop_clock() &&
           hot.cpu->pc == next_stop.field[STOP_PC] && hot.cpu->gpr[RSP] == next_stop.field[STOP_SP];
}

static void step(void)
{
    stepping = true;
    hot.steps = (uint32_t)steps;
    go_to(TABLE_STEP);
}

static bool is_stepped_thread(void)
{
    return SHARED->search.stepped_thread && SHARED->search.stepped_thread == running_thread_id();
}

static bool may_be_fault(void)
{
    return next_stop.field[STOP_PLACE] == PLACE_ANYWHERE ||
           next_stop.field[STOP_PLACE] == PLACE_STRING;
}

// Gives the counters `ticks` between them, and half of those to the one that is known to be busy.
static void share_out(uint64_t ticks, const struct exit_record *tick)
{
    uint64_t each = ticks / ((uint64_t)2 * COUNTER_COUNT);
    for (unsigned i = 0; i < COUNTER_COUNT; i++)
        clock_allow(i, each);
    if (tick)
        clock_allow(counter_for(tick->pc), ticks - each * (COUNTER_COUNT - 1));
}

// Runs at full speed, up to the tick before any sequence that must be stepped through.
static void run(uint64_t now, const struct exit_record *tick)
{
    enum interrupt_place place = (enum interrupt_place)next_stop.field[STOP_PLACE];
    bool interrupt = next_stop.kind == RECORD_INTERRUPT;
    bool by_steps = interrupt && place != PLACE_TICK && place != PLACE_CALL;
    bool exits_by_itself = !interrupt || place == PLACE_CALL;
    if (now == SHARED->goal.sequence || (by_steps && now == stop_clock()) || is_stepped_thread()) {
        step();
        return;
    }
    uint64_t to_goal = SHARED->goal.sequence - 1 - now, to_stop = stop_clock() - by_steps - now;
    uint64_t ticks = MIN(MIN(to_goal, to_stop), LONGEST_RUN);
    if (tick && !ticks) {
        step();
        return;
    }
    stepping = false;
    if (exits_by_itself && ticks <= to_goal / COUNTER_COUNT)
        for (unsigned i = 0; i < COUNTER_COUNT; i++)
            clock_allow(i, ticks);
    else
        share_out(ticks, tick);
    if (tick) {
        go_through_tick(tick);
    } else {
        hot.steps = (uint32_t)steps;
        go_to(TABLE_JUMP);
    }
}

// `tick` is the exit that brought us here, if it was one: it offers a quick way back.
void proceed(const struct exit_record *tick)
{
    for (;; tick = NULL) {
        uint64_t now = clock_now();
        if (hits_due(now)) {
            request(REQUEST_HITS);
        } else if (position_compare((struct position){now, steps}, SHARED->goal) >= 0) {
            stop_for(STOPPED_AT_GOAL);
        } else if (!next_stop.kind) {
            stop_for(STOPPED_AT_END);
        } else if (atomic_load_explicit(&SHARED->stop_wanted, memory_order_relaxed)) {
            stop_for(STOPPED_ON_REQUEST);
        } else if (now > stop_clock()) {
            diverge(DIVERGED_PATH, stop_clock(), 0);
        } else if (!at_interrupt(now)) {
            if (is_stepped_thread() && hits_probe(PROBE_INSTRUCTION, 0))
                continue;
            run(now, tick);
            return;
        } else if (may_be_fault() && hits_interrupted()) {
            continue;
        } else if (next_stop.field[STOP_PLACE] == PLACE_STRING &&
                   hot.cpu->gpr[RCX] > next_stop.field[STOP_COUNT_LEFT]) {
            hot.cpu->gpr[RCX] -= next_stop.field[STOP_COUNT_LEFT];
            in_string = true;
            step();
            return;
        } else {
            check_stop(RECORD_INTERRUPT, checksum_registers(hot.cpu));
            pass_stop();
        }
    }
}

static void exit_step(const struct exit_record *record)
{
    hits_finish();
    if (record->detail)
        SHARED->previous = (struct position){clock_now(), hot.steps};
    clock_advance(record->detail);
    steps = record->detail ? 0 : hot.steps + 1;
    if (in_string) { // back onto the instruction, whose stop comes at once
        in_string = false;
        steps--;
        hot.cpu->pc = next_stop.field[STOP_PC];
        hot.cpu->gpr[RCX] += next_stop.field[STOP_COUNT_LEFT];
        check_stop(RECORD_INTERRUPT, checksum_registers(hot.cpu));
        pass_stop();
    }
}

static void exit_call(const struct exit_record *record)
{
    struct cpu_state *cpu = hot.cpu;
    bool is_vdso = record->kind == EXIT_VDSO;
    uint64_t number = is_vdso ? record->detail : (uint64_t)(int)cpu->gpr[RAX];
    if (at_interrupt(clock_now()))
        return;
    if (next_stop.kind == RECORD_CALL && next_stop.field[STOP_CALL_NUMBER] != number)
        diverge(DIVERGED_CALL, next_stop.field[STOP_CALL_NUMBER], number);
    check_stop(RECORD_CALL, checksum_registers(cpu));
    uint64_t result = unzigzag(next_stop.field[STOP_CALL_RESULT]);
    hits_system_call(number, result, is_vdso ? 0 : SYSCALL_LENGTH);
    cpu->gpr[RAX] = result;
    if (is_vdso) {
        cpu->pc = *(const uint64_t *)cpu->gpr[RSP];
        cpu->gpr[RSP] += sizeof cpu->pc;
    } else {
        if (next_stop.field[STOP_CALL_FLAGS] & FLAGS_ALWAYS)
            cpu->flags ^= (cpu->flags ^ next_stop.field[STOP_CALL_FLAGS]) & CALL_FLAGS;
        cpu->gpr[RCX] = cpu->pc += SYSCALL_LENGTH;
        cpu->gpr[R11] = cpu->flags;
    }
    pass_stop();
}

static void exit_untranslated(const struct exit_record *record)
{
    prepare_translation(record);
    request(REQUEST_TRANSLATE);
    if (CONTROL->word[0] != TRANSLATED)
        diverge(DIVERGED_NO_CODE, 0, CONTROL->word[1]);
    go_on_at(CONTROL->word[1]);
}

// An instruction that is interrupted first does not run at this position.
static void exit_probe(const struct exit_record *record)
{
    uint64_t now = clock_now();
    if (!at_interrupt(now) && hits_probe(record->detail, record->length) && !stepping &&
        hits_due(now))
        proceed(NULL);
    else
        go_on_at(exit_link(record));
}

// What an instruction did is known only after it, so one that matters is stepped.
static void exit_watch(const struct exit_record *record)
{
    if (stepping)
        hits_begin_instruction(record);
    if (!stepping && hits_touched_by(record) && !at_interrupt(clock_now()))
        step();
    else
        go_on_at(exit_link(record));
}

void runtime_exit(const struct exit_record *record)
{
    hot.cpu->pc = exit_pc(record);
    steps = hot.steps + record->steps;
    switch (record->kind) {
    case EXIT_MISS:
    case EXIT_LINK:
    case EXIT_STALE:
        exit_untranslated(record);
        return;
    case EXIT_PROBE:
        exit_probe(record);
        return;
    case EXIT_WATCH:
        exit_watch(record);
        return;
    case EXIT_TICK:
    case EXIT_TICK_TAKEN:
        clock_untake(record);
        proceed(record);
        return;
    case EXIT_STEP:
    case EXIT_STEP_INDIRECT:
        exit_step(record);
        break;
    case EXIT_SYSCALL:
    case EXIT_VDSO:
        exit_call(record);
        break;
    case EXIT_INPUT:
        check_stop(RECORD_INSTRUCTION, checksum_place(hot.cpu));
        hot.cpu->pc += record->length;
        pass_stop();
        break;
    default:
        diverge(DIVERGED_NO_CODE, 0, hot.cpu->pc);
    }
    proceed(NULL);
}
