// The code runs on until it would write another record. A store that memory does not show has
// probably not happened yet, and one that it shows probably has. Unknown branches are drawn by lot.
#include "kernel/a64_replay.h"

enum {
    RUNS = 12,
    LONGEST_RUN = 1024, // instructions
    MOST_STORES = 96,
    TRAP_REACH = 20,
    FILTER_WORDS = 16,
};

// The odds that a store has happened, though memory has something else: in a lock, in place of
// a record, in a local variable, or elsewhere, where the run may have strayed or others write too.
static const double UNSEEN_LOCK = 0.03, UNSEEN_RECORD = 0.02, UNSEEN_LOCAL = 0.2, UNSEEN = 0.6;
static const double LEAST_ODDS = 0.003;
// How much likelier it is to be past a store that memory shows. An earlier round may have left it.
static const double SEEN = 2, SEEN_LOCAL = 1.4, MOST_GAIN = 10;
// The odds of being before a lock's release when it is free, or before a check that memory fails.
static const double OVERTAKEN = 0.04;
// In simple instructions. A run that does not end may be the loop in which the CPU was stuck.
static const double MEMORY_COST = 5, BRANCH_COST = 3, CALL_COST = 25, RETURN_COST = 30;
static const double PROLOGUE_COST = 20, ENDLESS_COST = 1500, UNKNOWN_COST = 15;
static const double UNKNOWN_IS_LEAF = 0.3;

struct store {
    uint64_t address;
    unsigned size;
    struct a64_value value;
    double odds;
};

struct run {
    struct a64_memory memory;
    struct a64_entries *entries;
    struct a64_cpu cpu;
    uint64_t *random;
    struct store stores[MOST_STORES];
    size_t store_count;
    uint64_t read[FILTER_WORDS]; // a bit for each address, by its hash
    double odds, gain;           // of this moment, by the stores unseen and seen
    bool is_overtaken;           // memory is past this instruction
};

static struct run *run_of(struct a64_memory *memory)
{
    return CONTAINER_OF(memory, struct run, memory);
}

static uint64_t hash_of(uint64_t address)
{
    return (address / 8 * 0x9e3779b97f4a7c15 >> 48) % (uint64_t)(FILTER_WORDS * 64);
}

static struct a64_value load(struct a64_memory *memory, uint64_t address, unsigned size)
{
    struct run *run = run_of(memory);
    run->read[hash_of(address) / 64] |= (uint64_t)1 << hash_of(address) % 64;
    for (const struct store *store = run->stores; store < run->stores + run->store_count; store++)
        if (store->address == address && store->size == size && store->value.trust)
            return store->value;
    return a64_entries_load(run->entries, address, size);
}

// Whether the run had written there before.
static bool drop_stores(struct run *run, uint64_t address, unsigned size)
{
    size_t before = run->store_count;
    for (size_t i = before; i-- > 0;) {
        struct store *old = &run->stores[i];
        if (old->address < address + size && address < old->address + old->size) {
            run->odds /= old->odds;
            *old = run->stores[--run->store_count];
        }
    }
    return run->store_count < before;
}

// Returns the odds that the store has happened.
static double judge(struct run *run, const struct store *store, uint64_t dumped, bool is_rewritten)
{
    const struct a64_cpu *cpu = &run->cpu;
    uint64_t bits = store->value.bits, hash = hash_of(store->address);
    bool is_sure = store->value.trust == A64_SURE, is_local = a64_cpu_is_local(cpu, store->address);
    if (cpu->is_ordered && is_sure && (bits <= 1 || bits == cpu->task)) { // free, held, or whose
        run->is_overtaken |= !bits && !dumped && !is_rewritten;
        return !bits == !dumped ? 1 : UNSEEN_LOCK;
    }
    // A counter's new value was reckoned from what may be that value already.
    bool is_update = !is_sure && run->read[hash / 64] >> hash % 64 & 1;
    if (bits == dumped && bits && !is_update && !is_rewritten)
        run->gain = MIN(MOST_GAIN, run->gain * (is_local ? SEEN_LOCAL : SEEN));
    return bits == dumped || !is_sure ? 1 : is_local ? UNSEEN_LOCAL : UNSEEN;
}

static void store(struct a64_memory *memory, struct a64_cpu *cpu, uint64_t address, unsigned size,
                  struct a64_value value)
{
    struct run *run = run_of(memory);
    struct a64_value dumped = a64_entries_load(run->entries, address, size);
    bool is_rewritten = drop_stores(run, address, size);
    bool hits_record = a64_entries_hit_record(run->entries, cpu, address);
    if (!dumped.trust || (!value.trust && !hits_record) || run->store_count == MOST_STORES)
        return;
    struct store *made = &run->stores[run->store_count++];
    *made = (struct store){address, size, {a64_low_bytes(value.bits, size), value.trust}, 1};
    made->odds = hits_record ? UNSEEN_RECORD : judge(run, made, dumped.bits, is_rewritten);
    run->odds *= made->odds;
}

// The same whenever the program runs.
static bool by_chance(struct run *run, double chance)
{
    *run->random = *run->random * 6364136223846793005 + 1442695040888963407;
    return (double)(*run->random >> 40) < chance * (1 << 24);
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
static bool jumps(struct run *run, const struct a64_body *body, size_t at, uint64_t target)
{
    struct a64_value taken = a64_cpu_takes(&run->cpu, body->words[at]);
    bool must_jump = is_doomed(body, run->cpu.pc + 4);
    if (must_jump != is_doomed(body, target)) {
        run->is_overtaken |= taken.trust == A64_LOADED && must_jump != taken.bits;
        return must_jump;
    }
    return taken.trust ? taken.bits : by_chance(run, a64_flow_taken(run->entries->code, body, at));
}

// Returns what the instruction costs. The pc is 0 afterwards if the run ends here.
static double advance(struct run *run, const struct a64_body *body, size_t at)
{
    struct a64_cpu *cpu = &run->cpu;
    uint32_t word = body->words[at];
    uint64_t next = cpu->pc + 4;
    struct a64_step step = a64_decode(word, cpu->pc);
    switch (step.op) {
    case A64_OTHER:
        a64_cpu_execute(cpu, &run->memory, word);
        return (word & 0x0a000000) == 0x08000000 ? MEMORY_COST : a64_cost_of(word);
    case A64_JUMP:
    case A64_JUMP_IF:
        cpu->pc = step.op == A64_JUMP || jumps(run, body, at, step.target) ? step.target : next;
        return BRANCH_COST;
    case A64_CALL:
    case A64_CALL_INDIRECT:
        cpu->pc = step.op == A64_CALL ? step.target : a64_cpu_target(cpu, word);
        cpu->x[A64_LR] = a64_sure(next);
        if (!cpu->pc && by_chance(run, UNKNOWN_IS_LEAF)) {
            a64_cpu_forget(cpu, 0, A64_LAST_SCRATCH);
            cpu->pc = next;
        }
        return CALL_COST;
    case A64_JUMP_INDIRECT:
    case A64_RETURN:
        cpu->pc = a64_cpu_target(cpu, word);
        return RETURN_COST;
    case A64_STORE_RECORD:
    case A64_TRAP:
        break;
    }
    cpu->pc = 0;
    return 0;
}

// `times` is the run's own, and 0 at first.
static void run_from(struct run *run, const struct a64_node *nodes, size_t first, double *times)
{
    struct a64_cpu *cpu = &run->cpu;
    const struct a64_body *body = nodes[first].owner;
    size_t node = first;
    times[node] = PROLOGUE_COST;
    for (int count = 1; cpu->pc && count <= LONGEST_RUN; count++) {
        if (a64_index(body, cpu->pc) == body->count)
            body = a64_body_at(run->entries->code, cpu->pc);
        size_t at = body ? a64_index(body, cpu->pc) : 0;
        if (!body || at == body->count)
            break;
        double cost = advance(run, body, at) + (count == LONGEST_RUN ? ENDLESS_COST : 0);
        for (size_t past = first; run->is_overtaken; past = nodes[past].parent) {
            times[past] *= OVERTAKEN;
            run->is_overtaken = past != node;
        }
        if (a64_loads_record(body->words[at])) {
            cpu->x[A64_FP] = a64_sure(nodes[node].record.fp);
            cpu->x[A64_LR] = a64_sure(nodes[node].record.pc);
            node = nodes[node].parent;
        }
        if (node == NO_RECORD || nodes[node].record.is_exception)
            break;
        times[node] += cost * run->gain * MAX(run->odds, LEAST_ODDS);
    }
}

void a64_replay(struct a64_entries *entries, const a64_node_vec *nodes, size_t node, double *times)
{
    if (!entries->items[node].cpu.pc) {
        times[node] += UNKNOWN_COST;
        if (nodes->items[node].parent != NO_RECORD)
            times[nodes->items[node].parent] += UNKNOWN_COST;
        return;
    }
    SCOPED(free) double *own = xcalloc(nodes->count, sizeof *own);
    uint64_t random = nodes->items[node].record.pc % 4096; // which KASLR leaves alone
    for (int i = 0; i < RUNS; i++) {
        struct run run = {{load, store}, entries,   entries->items[node].cpu,
                          &random,       .odds = 1, .gain = 1};
        run_from(&run, nodes->items, node, own);
        for (size_t at = node; at != NO_RECORD; at = nodes->items[at].parent) {
            times[at] += own[at] / RUNS;
            own[at] = 0;
        }
    }
}
