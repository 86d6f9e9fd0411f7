// The code runs on until it would write another record. Each moment counts by how long it lasts and
// how well the stores until then agree with the dump. Unknown branches are drawn by lot.
#include "kernel/a64_replay.h"

#include "kernel/a64_cost.h"
#include "kernel/a64_stores.h"

enum {
    RUNS = 16,
    LONGEST_RUN = 2048, // instructions
    TRAP_REACH = 20,
};

// The odds of being before a lock's release when it is free, before a check that memory fails, or
// before a call whose record is there.
static const double OVERTAKEN = 0.18;
// An intact exception frame shows that the code beneath has long stayed shallow.
static const double RESUMED = 30;
// In simple instructions. A run that does not end may be the loop in which the CPU was stuck.
static const double ENDLESS_COST = 3500, UNKNOWN_COST = 20, EXCEPTION_COST = 150;
static const double UNKNOWN_IS_LEAF = 0.3, UNKNOWN_HAS_RETURNED = 0.3;

struct replay {
    struct a64_entries *entries;
    const a64_node_vec *nodes;
    size_t first;
    double *times, *unsettled; // by node: of all runs, and the latest of this one
    bool signs;                // the CPU signs return addresses
    uint64_t random;
    bool drew_lots;
};

struct run {
    struct replay *replay;
    struct a64_stores stores;
    struct a64_cpu cpu;
    const struct a64_body *body;
    size_t node; // the innermost live record
    double odds;
    struct map visited; // by address
};

static void run_deinit(struct run *run)
{
    a64_stores_deinit(&run->stores);
    map_deinit(&run->visited);
}

static const struct a64_node *node_at(const struct run *run, size_t index)
{
    return &run->replay->nodes->items[index];
}

static void spend(struct run *run, double cost)
{
    if (run->node != NO_RECORD)
        run->replay->unsettled[run->node] += cost * run->odds * run->stores.odds;
}

static void settle(struct run *run, double odds)
{
    struct replay *replay = run->replay;
    for (size_t at = replay->first; at != NO_RECORD; at = node_at(run, at)->parent) {
        replay->times[at] += odds * replay->unsettled[at];
        replay->unsettled[at] = 0;
        if (at == run->node)
            break;
    }
}

// The same whenever the program runs.
static bool by_chance(struct replay *replay, double chance)
{
    replay->drew_lots = true;
    replay->random = replay->random * 6364136223846793005 + 1442695040888963407;
    return (double)(replay->random >> 40) < chance * (1 << 24);
}

// Whether the code runs straight into a BUG(), a WARN() or a call that does not return.
static bool is_doomed(const struct a64_body *body, uint64_t address)
{
    for (size_t i = 0, at; i < TRAP_REACH && (at = a64_index(body, address)) < body->count; i++) {
        struct a64_step step = a64_decode(body->words[at], address);
        if (step.op == A64_TRAP || (step.op == A64_CALL && at + 1 == body->count))
            return true;
        if (step.op != A64_OTHER && step.op != A64_CALL && step.op != A64_JUMP)
            break;
        address = step.op == A64_JUMP ? step.target : address + 4;
    }
    return false;
}

// A check that fails now passed then: memory has changed since, as a list does after its check.
static bool jumps(struct run *run, size_t at, uint64_t target)
{
    const struct a64_body *body = run->body;
    struct a64_value taken = a64_cpu_takes(&run->cpu, body->words[at]);
    bool must_jump = is_doomed(body, run->cpu.pc + 4);
    if (must_jump != is_doomed(body, target)) {
        if (taken.trust == A64_LOADED && must_jump != taken.bits)
            settle(run, OVERTAKEN);
        return must_jump;
    }
    return taken.trust
               ? taken.bits
               : by_chance(run->replay, a64_flow_taken(run->replay->entries->code, body, at));
}

// Whether the record that the run is about to write is on the stack. One that the run has returned
// from tells nothing: a loop writes it again and again.
static bool has_next_record(const struct run *run)
{
    size_t left = NO_RECORD;
    for (size_t at = run->replay->first; at != run->node; at = node_at(run, at)->parent)
        left = at;
    const a64_node_vec *nodes = run->replay->nodes;
    for (size_t i = run->node; i < nodes->count; i++)
        if (i != left && nodes->items[i].parent == run->node &&
            nodes->items[i].record.pc == run->cpu.x[A64_LR].bits)
            return true;
    return false;
}

// The pc is 0 afterwards if the run ends here.
static void advance(struct run *run, size_t at)
{
    struct a64_cpu *cpu = &run->cpu;
    uint32_t word = run->body->words[at];
    uint64_t next = cpu->pc + 4;
    struct a64_step step = a64_decode(word, cpu->pc);
    switch (step.op) {
    case A64_OTHER:
        a64_cpu_execute(cpu, &run->stores.memory, word);
        break;
    case A64_JUMP:
    case A64_JUMP_IF:
        cpu->pc = step.op == A64_JUMP || jumps(run, at, step.target) ? step.target : next;
        break;
    case A64_CALL:
    case A64_CALL_INDIRECT:
        cpu->pc = step.op == A64_CALL ? step.target : a64_cpu_target(cpu, word);
        cpu->x[A64_LR] = a64_sure(next);
        if (!cpu->pc && by_chance(run->replay, UNKNOWN_IS_LEAF)) {
            a64_cpu_forget(cpu, 0, A64_LAST_SCRATCH);
            cpu->pc = next;
        }
        break;
    case A64_JUMP_INDIRECT:
    case A64_RETURN:
        cpu->pc = a64_code_address(run->replay->entries->code->kernel, a64_cpu_target(cpu, word));
        break;
    case A64_STORE_RECORD:
        if (has_next_record(run))
            settle(run, OVERTAKEN);
        __attribute__((fallthrough));
    case A64_TRAP:
        cpu->pc = 0;
    }
    if (run->stores.is_overtaken)
        settle(run, OVERTAKEN);
    run->stores.is_overtaken = false;
    if (a64_loads_record(word)) {
        const struct a64_node *node = node_at(run, run->node);
        cpu->x[A64_FP] = a64_sure(node->record.fp);
        cpu->x[A64_LR] = a64_sure(node->record.pc);
        run->node = node->parent;
    }
}

// The exception ends, and its frame has all the registers.
static void resume(struct run *run)
{
    struct kernel *kernel = run->replay->entries->code->kernel;
    const struct a64_node *node = node_at(run, run->node);
    uint64_t saved = node->frame.start + types_field(kernel->types, "pt_regs", "regs").offset;
    spend(run, EXCEPTION_COST);
    for (unsigned number = 0; number < A64_SP; number++)
        run->cpu.x[number] = a64_sure(kernel_number(kernel, saved + (uint64_t)number * 8, 8));
    run->cpu.x[A64_SP] = a64_sure(node->record.sp);
    run->cpu.flags =
        a64_sure(kernel_get(kernel, node->frame.start, "pt_regs", "pstate") >> 28 & 15);
    run->cpu.pc = node->record.pc;
    run->node = node->parent;
    run->odds = RESUMED;
}

static void run_once(struct replay *replay)
{
    DEFER(run_deinit)
    struct run run = {replay, .cpu = replay->entries->items[replay->first].cpu,
                      .node = replay->first, .odds = 1};
    a64_stores_init(&run.stores, replay->entries);
    run.body = node_at(&run, run.node)->owner;
    spend(&run, a64_cost_of_prologue(run.body, run.cpu.pc, replay->signs));
    for (int count = 0; run.cpu.pc && run.node != NO_RECORD; count++) {
        uint64_t pc = run.cpu.pc;
        if (a64_index(run.body, pc) == run.body->count)
            run.body = a64_body_at(replay->entries->code, pc);
        size_t at = run.body ? a64_index(run.body, pc) : 0;
        if (!run.body || at == run.body->count || count >= LONGEST_RUN) {
            spend(&run, count < LONGEST_RUN ? UNKNOWN_COST : ENDLESS_COST);
            break;
        }
        if (node_at(&run, run.node)->record.is_exception && !run.body->has_record) {
            resume(&run);
            continue;
        }
        advance(&run, at);
        bool is_warm = map_slot(&run.visited, pc)->number++;
        if (run.cpu.pc)
            spend(&run, a64_cost_of(run.body->words[at], pc, replay->signs, is_warm));
    }
    settle(&run, 1);
}

void a64_replay(struct a64_entries *entries, const a64_node_vec *nodes, size_t node, double *times)
{
    const struct a64_node *first = &nodes->items[node];
    if (first->record.is_exception) { // its handler has not begun
        times[node] += EXCEPTION_COST;
        return;
    }
    times[node] += UNKNOWN_COST;
    if (!entries->items[node].cpu.pc) {
        if (first->parent != NO_RECORD)
            times[first->parent] += UNKNOWN_COST * UNKNOWN_HAS_RETURNED;
        return;
    }
    SCOPED(free) double *own = xcalloc(2 * nodes->count, sizeof *own);
    struct replay replay = {
        entries,
        nodes,
        node,
        own,
        own + nodes->count,
        .signs = a64_entries_load(entries, first->address + 8, 8).bits != first->record.pc,
        .random = first->record.pc % 4096, // which KASLR leaves alone
    };
    int runs = 0;
    for (; runs < RUNS && (!runs || replay.drew_lots); runs++)
        run_once(&replay);
    for (size_t at = node; at != NO_RECORD; at = nodes->items[at].parent)
        times[at] += own[at] / runs;
}
