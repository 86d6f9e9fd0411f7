// What ended a dumped kernel, the tasks that ran or hung, and stacks that overflowed or came close.
#include "base/buffer.h"
#include "base/strings.h"
#include "kernel/dump.h"
#include "threads/extend.h"
#include "threads/phrase.h"

enum {
    DEEP_PERCENT = 85,
    CPUS_TOLD = 4,
    HUNG_SECONDS = 120, // as the kernel's own detector has it
};

// Beneath the fault that led to the panic, or else beneath the call of panic().
static const struct frame *culprit(const struct stack *stack, bool faulted)
{
    if (!stack->count)
        return NULL;
    const struct frame *frames = stack->frames, *end = frames + stack->count, *found = NULL;
    for (const struct frame *frame = frames; frame + 1 < end; frame++)
        if (!frame->stale && string_equal(frame->function, "panic"))
            found = frame + 1;
    for (const struct frame *frame = found; faulted && frame && frame < end; frame++)
        if (frame->trust == TRUST_REGISTERS)
            return frame;
    return found ? found : faulted && frames->trust == TRUST_REGISTERS ? frames : NULL;
}

static void detect_crash(struct triage *triage, const struct kernel_dump *dump)
{
    const struct crash *crash = &triage->target->crash;
    struct arena *arena = &triage->arena;
    if (!crash->happened) {
        if (dump->fault)
            triage_add_observation(triage, "kernel-fault")->summary = arena_printf(
                arena, "The kernel log has no panic, but its last fault is: %s", dump->fault);
        return;
    }
    struct finding *finding = triage_add_finding(triage, "crash", RANK_CRASH);
    DEFER(buffer_deinit) struct buffer text = {0};
    buffer_printf(&text, "%s%s%s.", crash->name, crash->reason ? ": " : "",
                  crash->reason ? crash->reason : "");
    if (dump->panic && dump->fault)
        buffer_printf(&text, " Just before, the log has: %s.", dump->fault);
    if (crash->thread < triage->threads.count) {
        const struct triaged_thread *thread = &triage->threads.items[crash->thread];
        const struct frame *frame = culprit(&thread->stack, dump->fault != NULL);
        finding->site = frame ? (size_t)(frame - thread->stack.frames) : 0;
        vec_push(&finding->threads, crash->thread);
        buffer_printf(&text, " That CPU was running task %s%s%s.", phrase_thread(arena, thread),
                      frame ? ", in " : "", frame ? phrase_frame(arena, frame) : "");
    }
    finding->summary = arena_strdup(arena, buffer_text(&text));
}

static bool is_deep(const struct kernel_task *task)
{
    return task->stack_used && task->stack_used * 100 >= task->stack_size * DEEP_PERCENT;
}

static void judge_stack(struct triage *triage, const struct kernel_task *task, size_t index)
{
    struct arena *arena = &triage->arena;
    const char *name = phrase_thread(arena, &triage->threads.items[index]), *summary;
    struct finding *finding;
    if (task->hit_guard_page) {
        finding = triage_add_finding(triage, "stack-overflow", RANK_CRASH);
        summary = arena_printf(arena, "Task %s overflowed its stack into the guard page.", name);
    } else if (task->end_marker == END_MARKER_OVERWRITTEN) {
        finding = triage_add_finding(triage, "stack-overflow", RANK_CRASH);
        summary = arena_printf(
            arena, "The marker at the end of the stack of task %s is overwritten%s.", name,
            is_deep(task) || !task->stack_used
                ? ": the stack has overflowed"
                : ", though the stack does not look full: a large frame leapt "
                  "there, a stray write hit it, or the dump is damaged");
    } else {
        finding = triage_add_finding(triage, "deep-stack", RANK_EFFECT);
        summary = arena_printf(arena, "Task %s came close to overflowing its stack.", name);
    }
    vec_push(&finding->threads, index);
    finding->summary = task->stack_used
                           ? arena_printf(arena, "%s It has used %zu of %zu bytes.", summary,
                                          (size_t)task->stack_used, (size_t)task->stack_size)
                           : summary;
}

static uint64_t seconds_off_cpu(const struct kernel_task *task)
{
    return task->off_cpu_ns / 1000000000;
}

static void report_sleepers(struct triage *triage, const struct kernel_dump *dump, bool hung)
{
    index_vec threads = {0};
    uint64_t shortest = UINT64_MAX;
    for (size_t i = 0; i < dump->tasks.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        uint64_t seconds = seconds_off_cpu(&dump->tasks.items[i]);
        if (thread->thread->state == THREAD_UNINTERRUPTIBLE && thread->class != CLASS_IDLE &&
            hung == (seconds >= HUNG_SECONDS && !dump->tasks.items[i].may_sleep_long)) {
            vec_push(&threads, i);
            shortest = MIN(shortest, seconds);
        }
    }
    if (!threads.count)
        return;
    struct arena *arena = &triage->arena;
    bool one = threads.count == 1;
    struct finding *finding = hung ? triage_add_finding(triage, "hung-task", RANK_STALL)
                                   : triage_add_observation(triage, "uninterruptible");
    finding->threads = threads;
    finding->summary = arena_printf(
        arena, "%s %s %s in uninterruptible sleep%s%s.", one ? "Task" : "Tasks",
        phrase_threads(arena, triage, &threads), one ? "was" : "were",
        one ? phrase_place(arena, &triage->threads.items[threads.items[0]]) : "",
        shortest ? arena_printf(arena, ", for at least %s", phrase_count(arena, shortest, "second"))
                 : "");
}

// After a watchdog's reset, these are the suspects.
static void observe_running(struct triage *triage, const struct kernel_dump *dump)
{
    struct arena *arena = &triage->arena;
    DEFER(buffer_deinit) struct buffer text = {0};
    index_vec threads = {0};
    bool recovered = false;
    for (size_t i = 0; i < dump->tasks.count; i++) {
        const struct kernel_task *task = &dump->tasks.items[i];
        const struct triaged_thread *thread = &triage->threads.items[i];
        if (!task->on_cpu || thread->class == CLASS_IDLE || (!task->pid && !thread->stack.count))
            continue;
        vec_push(&threads, i);
        recovered |= task->chain_count > 0;
        if (threads.count > CPUS_TOLD)
            continue;
        const char *place = task->user_mode == USER_MODE_YES      ? " in user mode"
                            : task->user_mode == USER_MODE_LIKELY ? ", probably in user mode"
                            : task->chain_count && task->chains->inside
                                ? arena_printf(arena, ", probably in %s", task->chains->inside)
                                : phrase_place(arena, thread);
        buffer_printf(&text, "%sTask %s was running%s%s.", text.size ? " " : "",
                      phrase_thread(arena, thread), place,
                      task->in_interrupt ? ", in an interrupt" : "");
    }
    if (!threads.count)
        return;
    if (threads.count > CPUS_TOLD)
        buffer_printf(&text, " So were %zu more.", threads.count - CPUS_TOLD);
    if (recovered)
        buffer_puts(&text, " Without registers the top of a stack is a guess; `hindcast tasks` "
                           "gives the alternatives.");
    struct finding *observation = triage_add_observation(triage, "running");
    observation->threads = threads;
    observation->summary = arena_strdup(arena, buffer_text(&text));
}

static void detect(struct triage *triage)
{
    const struct kernel_dump *dump = kernel_dump_of(triage->target);
    if (!dump)
        return;
    detect_crash(triage, dump);
    report_sleepers(triage, dump, true);
    report_sleepers(triage, dump, false);
    if (!triage->target->crash.happened)
        observe_running(triage, dump);
    for (size_t i = 0; i < dump->tasks.count; i++) {
        const struct kernel_task *task = &dump->tasks.items[i];
        if (task->hit_guard_page || task->end_marker == END_MARKER_OVERWRITTEN || is_deep(task))
            judge_stack(triage, task, i);
    }
}

static const struct finding_detector kernel_detector = {detect};
REGISTER(finding_detectors, kernel_detector);
