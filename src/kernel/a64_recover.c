// Any record may be the last that was written, and the CPU may since have returned to one of its
// callers. A record's weight is the time that the CPU can have spent with it innermost, summed over
// those beginnings by their odds, times the odds that the CPU's state gives it.
// The odds are those under which the stops of the benchmark's tuning workloads are likeliest.
#include "kernel/a64_recover.h"

#include "base/strings.h"
#include "kernel/a64_replay.h"
#include "kernel/tasks.h"

// From linux/preempt.h.
enum {
    COUNT_SERVING_SOFTIRQ = 0x100,
    COUNT_INTERRUPT = 0xff0000, // or NMI
};

enum {
    STACK_OFFSET_MASK = 0x3ff,
    STACK_OFFSET_SLACK = 32,
    OVERFLOW_STACK_SIZE = 4096,
    ENTRY_DEPTH = 4, // the records that each entry from user mode begins with
};

// The odds that a record is the innermost live one, given that...
static const double IMPOSSIBLE = 1e-6;      // the CPU's state says otherwise
static const double IN_PASSING = 5e-4;      // it would say so, but for a moment at either end
static const double AT_THE_EDGE = 0.1;      // it would say so, but for a while
static const double BESIDE_HANDLER = 0.5;   // it is of an interrupt whose count is not up
static const double OTHER_CPU = 0.3;        // another CPU would have to hold the run queue's lock
static const double NO_SYSTEM_CALL = 0.015; // it is of a system call, whose number is not stored
// The odds that a record was the last to be written, given that it or one of its callers...
static const double OVERWRITTEN = 0.003;  // has lost what its prologue wrote
static const double OTHER_OFFSET = 0.004; // does not lie at this system call's offset
static const double CALLER_ENDED = 0.07;  // has a record where its caller seems to have written
static const double FOLLOWED = 0.05;      // stands beside a call that comes later
// ...or that its function has been entered anew, above the records of its last run.
static const double REENTERED = 0.001;
static const double IN_LOOP = 4, ON_ENTRY = 40; // times that: in a loop, and just from user mode
static const double ABOVE_DOUBTFUL = 0.04;      // instead, if those records are in doubt themselves

enum context {
    IN_INTERRUPT = 1,
    IN_SOFTIRQ = 2,
    IN_SCHEDULER = 4,
    IN_PANIC = 8,
    AT_RUN_QUEUE = 16, // with its lock, perhaps
    IN_SYSTEM_CALL = 32,
    BEFORE_NEW_OFFSET = 64, // of the stack, for the next system call
    // The CPU's state does not have these.
    AT_OLD_OFFSET = 128,
    IN_HANDLER = 256,  // of an interrupt
    IN_DISPATCH = 512, // of a system call
};

struct recovery {
    struct a64_code *code;
    a64_node_vec nodes;
    struct a64_entries entries;
    record_vec records;
    unsigned context;   // as the CPU's state has it
    bool from_user;     // the task is a program's
    bool has_number;    // of a system call, by which the task entered
    bool call_returned; // that call
    uint64_t canary;
    bool knows_offset;
    uint64_t stack_offset; // by which that call was moved, at random
};

static void recovery_deinit(struct recovery *recovery)
{
    a64_entries_deinit(&recovery->entries);
    vec_deinit(&recovery->nodes);
    vec_deinit(&recovery->records);
}

static const char *caller_name(const struct a64_node *node)
{
    return node->from ? node->from->function.name : "";
}

static void read_state(struct recovery *recovery, struct kernel_task *task, bool panicked)
{
    struct kernel *kernel = recovery->code->kernel;
    uint64_t count = kernel_get(kernel, task->address, "task_struct", "thread_info.preempt_count");
    uint64_t queue = tasks_per_cpu(kernel, "runqueues", task->cpu);
    struct field lock = types_field(kernel->types, "rq", "__lock");
    lock = lock.known ? lock : types_field(kernel->types, "rq", "lock");
    recovery->context =
        (count & COUNT_INTERRUPT ? IN_INTERRUPT : 0) |
        (count & COUNT_SERVING_SOFTIRQ ? IN_SOFTIRQ : 0) |
        (kernel_number(kernel, queue + lock.offset, 4) ? IN_SCHEDULER | AT_RUN_QUEUE : 0) |
        (panicked ? IN_PANIC : 0);
    task->in_interrupt = recovery->context & (IN_INTERRUPT | IN_SOFTIRQ);

    recovery->canary = kernel_get(kernel, task->address, "task_struct", "stack_canary");
    uint64_t offset = tasks_per_cpu(kernel, "kstack_offset", task->cpu);
    struct field own_offset = types_field(kernel->types, "task_struct", "kstack_offset");
    offset = own_offset.known ? task->address + own_offset.offset : offset;
    recovery->knows_offset = offset != 0;
    recovery->stack_offset = kernel_number(kernel, offset, 4) & STACK_OFFSET_MASK;
    if (task_is_kernel_thread(task))
        return;
    // A system call ends by putting its result where its first argument was.
    uint64_t entry =
        task->stack_start + task->stack_size - types_field(kernel->types, "pt_regs", "").size;
    uint64_t first =
        kernel_number(kernel, entry + types_field(kernel->types, "pt_regs", "regs").offset, 8);
    recovery->from_user = true;
    recovery->has_number = (int32_t)kernel_get(kernel, entry, "pt_regs", "syscallno") >= 0;
    recovery->call_returned =
        recovery->has_number && first != kernel_get(kernel, entry, "pt_regs", "orig_x0");
    if (!(recovery->context & (IN_INTERRUPT | IN_SOFTIRQ | IN_PANIC)))
        task->user_mode = recovery->call_returned ? USER_MODE_LIKELY : USER_MODE_POSSIBLE;
}

static bool is_saved_word(const struct a64_node *node, uint64_t address)
{
    uint64_t word = (address - node->address) / 8;
    return node->record.is_exception ||
           (node->owner && word < 64 && node->owner->saved >> word & 1);
}

static bool lies_in(const struct a64_node *node, const struct a64_node *other)
{
    return other != node && other->address >= node->frame.start && other->address < node->frame.end;
}

// Nothing but its function's return lets another write over what a prologue has put in a frame.
static bool is_overwritten(const struct recovery *recovery, const struct a64_node *node)
{
    vec_each (other, &recovery->nodes)
        if (lies_in(node, other) &&
            (is_saved_word(node, other->address) || is_saved_word(node, other->address + 8)))
            return true;
    if (!recovery->canary || !node->owner || node->record.is_exception || !node->frame.end)
        return false;
    uint64_t bottom = node->address - node->owner->below;
    if (node->frame.end - bottom > recovery->code->kernel->stack_size) // the code is damaged
        return false;
    bool has_canary = false;
    for (uint64_t at = bottom; at < node->frame.end; at += 8) {
        if (kernel_number(recovery->code->kernel, at, 8) != recovery->canary)
            continue;
        if (is_saved_word(node, at))
            return true;
        has_canary = true;
    }
    return node->owner->has_canary && !has_canary;
}

// Whether one run of their caller can have made these two calls only in this order.
static bool precedes(const struct a64_node *first, const struct a64_node *second)
{
    return first->parent == second->parent && first->from == second->from && first->from &&
           !first->from->varies && !first->record.is_exception && !second->record.is_exception &&
           first->record.pc != second->record.pc &&
           a64_flow_reaches(first->from, first->record.pc, second->record.pc - 4) &&
           !a64_flow_reaches(first->from, second->record.pc, first->record.pc - 4);
}

static void judge_frames(const struct recovery *recovery, double *odds)
{
    for (size_t i = 0; i < recovery->nodes.count; i++) {
        const struct a64_entry *entry = &recovery->entries.items[i];
        bool ended = entry->ended || is_overwritten(recovery, &recovery->nodes.items[i]);
        odds[i] = (ended ? OVERWRITTEN : 1) * (entry->caller_ended ? CALLER_ENDED : 1);
    }
}

static bool is_followed(const struct recovery *recovery, const double *odds,
                        const struct a64_node *node)
{
    for (size_t i = 0; i < recovery->nodes.count; i++)
        if (odds[i] == 1 && precedes(node, &recovery->nodes.items[i]))
            return true;
    return false;
}

// Each system call begins at a random depth, so those of earlier ones survive beside the live one.
static bool has_current_offset(const struct recovery *recovery, const struct a64_node *node)
{
    uint64_t gap = node->record.fp - node->from->below - node->address;
    uint64_t size = node->owner ? node->owner->above : 16;
    return recovery->knows_offset && node->from->varies &&
           gap - size - recovery->stack_offset + STACK_OFFSET_SLACK / 2 <= STACK_OFFSET_SLACK;
}

// What else is called from there, to choose the next offset, comes after the result.
static bool chooses_offset(const struct a64_node *node)
{
    return !a64_is_system_call(node) && string_starts(caller_name(node), "invoke_syscall");
}

// These calls clear their number before they end.
static bool forgets_number(const struct a64_node *node)
{
    const char *name = node->owner ? node->owner->function.name : "";
    return strstr(name, "sigreturn") || strstr(name, "execve");
}

// Keeps the odds of the records of the system call in progress, and lowers those of the others.
static void judge_system_calls(struct recovery *recovery, double *odds)
{
    bool by_offset = false;
    vec_each (node, &recovery->nodes)
        by_offset |= a64_is_system_call(node) && has_current_offset(recovery, node);
    vec_each (node, &recovery->nodes) {
        double *own = &odds[node - recovery->nodes.items];
        if (chooses_offset(node) && !recovery->call_returned && !has_current_offset(recovery, node))
            *own *= OTHER_OFFSET;
        if (chooses_offset(node) && recovery->call_returned && has_current_offset(recovery, node))
            recovery->context |= BEFORE_NEW_OFFSET;
        if (!a64_is_system_call(node))
            continue;
        // If none is at the offset, the call has only just begun, or another has changed that.
        bool is_moved = recovery->knows_offset && node->from->varies;
        if (recovery->call_returned || (by_offset && !has_current_offset(recovery, node)))
            *own *= OVERWRITTEN;
        else if (by_offset || !is_moved)
            recovery->context |= IN_SYSTEM_CALL;
        recovery->has_number |= *own == 1 && forgets_number(node);
    }
}

static bool is_panic(const struct a64_body *body)
{
    return body && (string_equal(body->function.name, "panic") ||
                    string_equal(body->function.name, "vpanic"));
}

static unsigned context_entered(const struct recovery *recovery, const struct a64_node *node)
{
    const char *name = caller_name(node);
    bool schedules = string_equal(name, "__schedule") || string_starts(name, "ttwu_do_activate");
    bool may_lock_queue = schedules || string_equal(name, "try_to_wake_up") ||
                          string_equal(name, "wake_up_new_task") || string_ends(name, "_tick") ||
                          string_equal(name, "schedule_tail");
    bool handles = string_starts(name, "do_interrupt_handler") || string_starts(name, "gic_handle");
    bool is_moved = chooses_offset(node) && recovery->knows_offset && node->from->varies;
    unsigned offset = !is_moved                            ? 0
                      : has_current_offset(recovery, node) ? BEFORE_NEW_OFFSET
                                                           : AT_OLD_OFFSET;
    return offset | (handles ? IN_HANDLER : 0) |
           (string_starts(name, "do_el0_svc") ? IN_DISPATCH : 0) |
           (function_takes_interrupt(name) ? IN_INTERRUPT : 0) |
           (function_runs_softirqs(name) ? IN_SOFTIRQ : 0) | (schedules ? IN_SCHEDULER : 0) |
           (may_lock_queue ? AT_RUN_QUEUE : 0) | (a64_is_system_call(node) ? IN_SYSTEM_CALL : 0) |
           (is_panic(node->from) || is_panic(node->owner) ? IN_PANIC : 0);
}

// How well it fits the CPU's state that a record in this context is the innermost.
static double odds_by_context(const struct recovery *recovery, unsigned context)
{
    unsigned missing = recovery->context & ~context, extra = context & ~recovery->context;
    double odds = missing & (IN_INTERRUPT | IN_SOFTIRQ | IN_PANIC) ? IMPOSSIBLE : 1;
    // Softirqs, and a switch of tasks, may follow an interrupt once its count is down.
    if (extra & IN_SOFTIRQ)
        odds *= IN_PASSING;
    else if (extra & IN_INTERRUPT && !(context & (IN_SOFTIRQ | IN_SCHEDULER)))
        odds *= context & IN_HANDLER ? IN_PASSING : BESIDE_HANDLER;
    if (extra & IN_SCHEDULER)
        odds *= AT_THE_EDGE;
    if (missing & AT_RUN_QUEUE) // another CPU may hold the lock
        odds *= OTHER_CPU;
    if (context & AT_OLD_OFFSET)
        odds *= OTHER_OFFSET;
    if (context & IN_DISPATCH && !recovery->has_number)
        odds *= NO_SYSTEM_CALL;
    return missing & (IN_SYSTEM_CALL | BEFORE_NEW_OFFSET) ? odds * AT_THE_EDGE : odds;
}

// An indirect call does not say who wrote a record, but the calls made from there do.
static void infer_owners(a64_node_vec *nodes)
{
    vec_each (node, nodes)
        if (node->parent != NO_RECORD && !nodes->items[node->parent].owner && node->from &&
            node->from->has_record && !node->record.is_exception)
            nodes->items[node->parent].owner = node->from;
}

static double reentered(const struct recovery *recovery, size_t index)
{
    size_t depth = 0;
    bool in_loop = false;
    for (; index != NO_RECORD; index = recovery->nodes.items[index].parent, depth++) {
        const struct a64_node *node = &recovery->nodes.items[index];
        in_loop = in_loop || (node->from && node->from->has_record &&
                              a64_flow_repeats(recovery->code, node->from, node->record.pc));
    }
    bool is_entry = recovery->from_user && !recovery->has_number && depth <= ENTRY_DEPTH;
    return REENTERED * (in_loop ? IN_LOOP : 1) * (is_entry ? ON_ENTRY : 1);
}

// Adds to each record the time of the replays that pass it. `odds` are each record's own.
static void replay_times(struct recovery *recovery, const double *odds, double *sums)
{
    const struct a64_node *nodes = recovery->nodes.items;
    size_t count = recovery->nodes.count;
    SCOPED(free) double *times = xcalloc(count + 1, sizeof *times);
    SCOPED(free) double *chains = xcalloc(count + 1, sizeof *chains);   // with the callers' odds
    SCOPED(free) double *callees = xcalloc(count + 1, sizeof *callees); // the best one's odds
    for (size_t i = 0; i < count; i++) {
        chains[i] = odds[i] * (is_followed(recovery, odds, &nodes[i]) ? FOLLOWED : 1);
        if (nodes[i].parent == NO_RECORD)
            continue;
        chains[i] *= chains[nodes[i].parent];
        callees[nodes[i].parent] = MAX(callees[nodes[i].parent], odds[i]);
    }
    for (size_t i = 0; i < count; i++) {
        double is_last = callees[i] == 1            ? reentered(recovery, i)
                         : callees[i] > OVERWRITTEN ? ABOVE_DOUBTFUL
                                                    : 1;
        a64_replay(&recovery->entries, &recovery->nodes, i, times);
        for (size_t at = i; at != NO_RECORD; at = nodes[at].parent) {
            sums[at] += chains[i] * is_last * times[at];
            times[at] = 0;
        }
    }
}

static void weigh(struct recovery *recovery)
{
    size_t count = recovery->nodes.count;
    SCOPED(free) double *times = xcalloc(count + 1, sizeof *times);
    SCOPED(free) double *odds = xcalloc(count + 1, sizeof *odds);
    SCOPED(free) unsigned *contexts = xcalloc(count + 1, sizeof *contexts);
    judge_frames(recovery, odds);
    judge_system_calls(recovery, odds);
    replay_times(recovery, odds, times);
    for (size_t i = 0; i < count; i++) {
        const struct a64_node *node = &recovery->nodes.items[i];
        contexts[i] = context_entered(recovery, node) |
                      (node->parent == NO_RECORD ? 0 : contexts[node->parent]);
        vec_push(&recovery->records,
                 {.address = node->address,
                  .pc = node->record.pc,
                  .sp = a64_callers_sp(node),
                  .parent = node->parent,
                  .weight = times[i] * odds_by_context(recovery, contexts[i]),
                  .inside = node->owner && *node->owner->function.name ? node->owner->function.name
                                                                       : NULL});
    }
}

static void add_frames(size_t index, frame_vec *frames, void *context)
{
    struct recovery *recovery = context;
    a64_add_frames(recovery->code, &recovery->nodes.items[index].record, frames);
}

static enum stack_end end_of(size_t root, void *context)
{
    (void)root;
    (void)context;
    return STACK_END_COMPLETE;
}

// The first records are always those of the last entry from user mode.
static void judge_user_mode(const struct recovery *recovery, struct kernel_task *task)
{
    if (task->user_mode != USER_MODE_POSSIBLE)
        return;
    vec_each (node, &recovery->nodes) {
        if (node->parent == NO_RECORD && (function_takes_interrupt(caller_name(node)) ||
                                          string_equal(caller_name(node), "work_pending")))
            task->user_mode = USER_MODE_LIKELY;
    }
}

void a64_recover(struct a64_code *code, struct kernel_task *task, bool panicked,
                 struct stack_word *words, size_t word_count)
{
    struct kernel *kernel = code->kernel;
    DEFER(recovery_deinit) struct recovery recovery = {.code = code};
    read_state(&recovery, task, panicked);
    struct range stacks[3] = {{task->stack_start, task->stack_start + task->stack_size}};
    size_t count = 1;
    uint64_t other = kernel_number(kernel, tasks_per_cpu(kernel, "irq_stack_ptr", task->cpu), 8);
    if (task->in_interrupt && is_kernel_pointer(other))
        stacks[count++] = (struct range){other, other + task->stack_size};
    if (task->hit_guard_page && (other = tasks_per_cpu(kernel, "overflow_stack", task->cpu)))
        stacks[count++] = (struct range){other, other + OVERFLOW_STACK_SIZE};
    a64_tree_build(code, stacks, count, &recovery.nodes);
    infer_owners(&recovery.nodes);
    a64_entries_find(&recovery.entries, code, task, &recovery.nodes);
    weigh(&recovery);
    judge_user_mode(&recovery, task);
    struct record_namer namer = {add_frames, end_of, &recovery};
    chains_choose(&recovery.records, &namer, &kernel->target->arena, task, words, word_count);
}
