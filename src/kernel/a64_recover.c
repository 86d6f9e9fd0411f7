// A record's weight is the time that the CPU can have spent with it innermost, leaving the stack
// as it is, times the odds that it and its callers are still live.
#include "kernel/a64_recover.h"

#include "base/strings.h"
#include "kernel/a64_tree.h"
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
};

// The odds that a record is live, given that...
static const double IMPOSSIBLE = 1e-6;  // the CPU's state says otherwise
static const double OVERWRITTEN = 1e-3; // another record lies where its function saved registers
static const double OVERLAID = 0.05;    // another record lies among its function's variables
static const double IN_PASSING = 0.02;  // the state would say so, but for a moment at either end
// That a function has been entered anew, above what its last run left.
static const double REENTERED = 0.5;
// In instructions: an intact interrupt frame shows that the code beneath has long stayed shallow.
static const double INTERRUPTED_COST = 2000;

enum context {
    IN_INTERRUPT = 1,
    IN_SOFTIRQ = 2,
    IN_SCHEDULER = 4,
    IN_PANIC = 8,
};

struct recovery {
    struct a64_code *code;
    a64_node_vec nodes;
    record_vec records;
    unsigned context;   // as the CPU's state has it
    bool call_returned; // the last system call
    bool knows_offset;
    uint64_t stack_offset; // by which that call was moved, at random
};

static void recovery_deinit(struct recovery *recovery)
{
    vec_deinit(&recovery->nodes);
    vec_deinit(&recovery->records);
}

static const char *caller_name(const struct a64_node *node)
{
    return node->from && !node->record.is_exception ? node->from->function.name : "";
}

static void read_state(struct recovery *recovery, struct kernel_task *task, bool panicked)
{
    struct kernel *kernel = recovery->code->kernel;
    uint64_t count = kernel_get(kernel, task->address, "task_struct", "thread_info.preempt_count");
    uint64_t queue = tasks_per_cpu(kernel, "runqueues", task->cpu);
    struct field lock = types_field(kernel->types, "rq", "__lock");
    lock = lock.known ? lock : types_field(kernel->types, "rq", "lock");
    recovery->context = (count & COUNT_INTERRUPT ? IN_INTERRUPT : 0) |
                        (count & COUNT_SERVING_SOFTIRQ ? IN_SOFTIRQ : 0) |
                        (kernel_number(kernel, queue + lock.offset, 4) ? IN_SCHEDULER : 0) |
                        (panicked ? IN_PANIC : 0);
    task->in_interrupt = recovery->context & (IN_INTERRUPT | IN_SOFTIRQ);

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
    bool by_call = (int32_t)kernel_get(kernel, entry, "pt_regs", "syscallno") >= 0;
    recovery->call_returned = by_call && first != kernel_get(kernel, entry, "pt_regs", "orig_x0");
    if (!(recovery->context & ~IN_SCHEDULER))
        task->user_mode = recovery->call_returned ? USER_MODE_LIKELY : USER_MODE_POSSIBLE;
}

// A frame is written when its function is entered, so a record within it came after it had ended.
static double odds_by_overlap(const struct recovery *recovery, size_t index)
{
    const struct a64_node *node = &recovery->nodes.items[index];
    double odds = 1;
    vec_each (other, &recovery->nodes) {
        if (other == node || other->address < node->frame.start ||
            other->address >= node->frame.end)
            continue;
        uint64_t word = (other->address - node->address) / 8;
        bool saved = node->record.is_exception ||
                     (node->owner && word < 64 && node->owner->saved >> word & 3);
        odds = MIN(odds, saved ? OVERWRITTEN : OVERLAID);
    }
    return odds;
}

static bool is_system_call(const struct a64_node *node)
{
    return node->call.op == A64_CALL_INDIRECT &&
           (string_starts(caller_name(node), "invoke_syscall") ||
            string_starts(caller_name(node), "el0_svc_common"));
}

// Each system call begins at a random depth, so those of earlier ones survive beside the live one.
static bool has_current_offset(const struct recovery *recovery, const struct a64_node *node)
{
    uint64_t gap = node->record.fp - node->from->below - node->address;
    uint64_t size = node->owner ? node->owner->above : 16;
    return gap - size - recovery->stack_offset + STACK_OFFSET_SLACK / 2 <= STACK_OFFSET_SLACK;
}

static double odds_by_system_call(const struct recovery *recovery, const struct a64_node *node)
{
    if (!is_system_call(node))
        return 1;
    if (recovery->call_returned)
        return OVERWRITTEN;
    if (!recovery->knows_offset || !node->from->varies || has_current_offset(recovery, node))
        return 1;
    vec_each (other, &recovery->nodes)
        if (other->parent == node->parent && is_system_call(other) &&
            has_current_offset(recovery, other))
            return OVERWRITTEN;
    return 1;
}

static unsigned context_entered(const struct a64_node *node)
{
    const char *name = caller_name(node);
    return (function_takes_interrupt(name) ? IN_INTERRUPT : 0) |
           (function_runs_softirqs(name) ? IN_SOFTIRQ : 0) |
           (string_equal(name, "__schedule") ? IN_SCHEDULER : 0) |
           (string_equal(name, "panic") || string_equal(name, "vpanic") ? IN_PANIC : 0);
}

// How well it fits the CPU's state that a record in this context is the innermost.
static double odds_by_context(const struct recovery *recovery, unsigned context)
{
    unsigned missing = recovery->context & ~context, extra = context & ~recovery->context;
    double odds = missing & (IN_INTERRUPT | IN_SOFTIRQ | IN_PANIC) ? IMPOSSIBLE : 1;
    if (extra & IN_SOFTIRQ || (extra & IN_INTERRUPT && !(context & (IN_SOFTIRQ | IN_SCHEDULER))))
        odds *= IN_PASSING * IN_PASSING;
    return extra & IN_SCHEDULER ? odds * IN_PASSING : odds;
}

// An indirect call does not say who wrote a record, but the calls made from there do.
static void infer_owners(a64_node_vec *nodes)
{
    vec_each (node, nodes)
        if (node->parent != NO_RECORD && !nodes->items[node->parent].owner && node->from &&
            node->from->has_record && !node->record.is_exception)
            nodes->items[node->parent].owner = node->from;
}

static uint64_t after_prologue(const struct a64_body *body)
{
    size_t at = 0;
    while (at < body->count && a64_decode(body->words[at], 0).op != A64_STORE_RECORD)
        at++;
    return body->function.start + (at + 1) * 4;
}

static void weigh(struct recovery *recovery)
{
    static const struct a64_flow unknown = {30, 0.5};
    size_t count = recovery->nodes.count;
    const struct a64_node *nodes = recovery->nodes.items;
    SCOPED(free) struct a64_flow *flows = xcalloc(count + 1, sizeof *flows);
    SCOPED(free) double *odds = xcalloc(count + 1, sizeof *odds);
    SCOPED(free) unsigned *contexts = xcalloc(count + 1, sizeof *contexts);
    SCOPED(free) bool *has_callees = xcalloc(count + 1, sizeof *has_callees);
    // From the leaves up: the time in a function after it was entered, or a callee returned to it.
    for (size_t i = count; i-- > 0;) {
        const struct a64_node *node = &nodes[i];
        struct a64_flow entered =
            node->owner ? a64_flow_from(recovery->code, after_prologue(node->owner)) : unknown;
        double share = has_callees[i] ? REENTERED : 1;
        flows[i].cost += share * entered.cost;
        flows[i].returns = MIN(1, flows[i].returns + share * entered.returns);
        odds[i] = odds_by_overlap(recovery, i) * odds_by_system_call(recovery, node);
        if (node->parent == NO_RECORD)
            continue;
        struct a64_flow resumed = a64_flow_from(recovery->code, node->record.pc);
        double back = MAX(flows[i].returns, 0.3) * MAX(odds[i], OVERLAID);
        flows[node->parent].cost += back * resumed.cost;
        flows[node->parent].returns += back * resumed.returns;
        flows[node->parent].cost +=
            node->record.is_exception && has_callees[i] ? odds[i] * INTERRUPTED_COST : 0;
        has_callees[node->parent] = true;
    }
    for (size_t i = 0; i < count; i++) {
        const struct a64_node *node = &nodes[i];
        contexts[i] = context_entered(node);
        if (node->parent != NO_RECORD) {
            odds[i] *= odds[node->parent];
            contexts[i] |= contexts[node->parent];
        }
        bool knows_sp = node->from && node->from->has_record && !node->from->varies;
        vec_push(&recovery->records,
                 {.address = node->address,
                  .pc = node->record.pc,
                  .sp = node->record.is_exception
                            ? node->record.sp
                            : node->record.fp - (knows_sp ? node->from->below : 0),
                  .parent = node->parent,
                  .weight = flows[i].cost * odds[i] * odds_by_context(recovery, contexts[i]),
                  .inside = node->owner ? node->owner->function.name : NULL});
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
        if (node->parent == NO_RECORD && function_takes_interrupt(caller_name(node)))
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
    weigh(&recovery);
    judge_user_mode(&recovery, task);
    struct record_namer namer = {add_frames, end_of, &recovery};
    chains_choose(&recovery.records, &namer, &kernel->target->arena, task, words, word_count);
}
