// A random walk through the code: each branch splits the chance of getting there.
#include "kernel/a64_code.h"

enum {
    PASSES = 12,
    CALL_DEPTH = 4,
    TIGHT_LOOP = 24, // instructions
};

#define YIELD 0xd503203f
#define WFE 0xd503205f
#define WFI 0xd503207f

// The chances of a branch. Compilers let the likely side fall through.
static const double STAYS_IN_LOOP = 0.8, FORWARD_TAKEN = 0.2, BACKWARD_TAKEN = 0.6;
static const double NEGLIGIBLE = 1e-4;
// A leaf's loop is likely to copy or clear a buffer.
static const double TIGHT_LOOP_ROUNDS = 8, LEAF_LOOP_ROUNDS = 64;
static const double CLEARING_COST = 10, SYSTEM_COST = 50, EVENT_COST = 300, INTERRUPT_COST = 1e5;
static const struct a64_flow UNKNOWN_CALLEE = {10, 0.3};

struct walk {
    struct a64_code *code;
    const struct a64_body *body;
    double *chance; // for each instruction
    struct a64_flow flow;
    int depth;
};

static struct a64_flow flow_within(struct a64_code *code, uint64_t address, int depth);

// Barriers, cache and TLB maintenance, system registers and waits take longer than the rest.
double a64_cost_of(uint32_t word)
{
    if (word == WFE || word == WFI)
        return word == WFI ? INTERRUPT_COST : EVENT_COST;
    if ((word & 0xfffff01f) == 0xd503201f) // other hints
        return 1;
    if ((word & ~31u) == 0xd50b7420) // dc zva
        return CLEARING_COST;
    bool writes_system = (word & 0xffe00000) == 0xd5000000;
    return writes_system ? SYSTEM_COST : 1;
}

// Tarjan's search for the strongly connected parts of a function.
struct loop_search {
    const struct a64_body *body;
    uint32_t *loops, *order, *pending, *low;
    uint32_t visited, pending_count;
};

static void search_loops(struct loop_search *search, uint32_t index)
{
    const struct a64_body *body = search->body;
    struct a64_step step = a64_decode(body->words[index], index * (uint64_t)4);
    const uint64_t next[] = {a64_goes_on(step.op) ? index + 1 : UINT64_MAX,
                             step.op == A64_JUMP || step.op == A64_JUMP_IF ? step.target / 4
                                                                           : UINT64_MAX};
    search->order[index] = search->low[index] = ++search->visited;
    search->pending[search->pending_count++] = index;
    for (size_t i = 0; i < COUNT_OF(next); i++) {
        if (next[i] < body->count && !search->order[next[i]])
            search_loops(search, (uint32_t)next[i]);
        if (next[i] < body->count && !search->loops[next[i]])
            search->low[index] = MIN(search->low[index], search->low[next[i]]);
    }
    while (search->low[index] == search->order[index] && !search->loops[index])
        search->loops[search->pending[--search->pending_count]] = index + 1;
}

// A number for each instruction, which those of one loop share.
static const uint32_t *loops_of(struct a64_code *code, const struct a64_body *body)
{
    union map_value *known = map_slot(&code->loops, body->function.start);
    if (known->pointer)
        return known->pointer;
    SCOPED(free) uint32_t *scratch = xcalloc(3 * body->count + 1, sizeof *scratch);
    known->pointer = arena_alloc(&code->arena, body->count + 1, sizeof(uint32_t));
    struct loop_search search = {
        body, known->pointer, scratch, scratch + body->count, scratch + 2 * body->count, 0, 0};
    for (uint32_t i = 0; i < body->count; i++)
        if (!search.order[i])
            search_loops(&search, i);
    return known->pointer;
}

bool a64_flow_repeats(struct a64_code *code, const struct a64_body *body, uint64_t return_address)
{
    uint64_t index = (return_address - body->function.start) / 4;
    const uint32_t *loops = loops_of(code, body);
    return index && index < body->count && loops[index] == loops[index - 1];
}

double a64_flow_taken(struct a64_code *code, const struct a64_body *body, size_t index)
{
    const uint32_t *loops = loops_of(code, body);
    int64_t there = (int64_t)a64_decode(body->words[index], index * 4).target / 4;
    bool stays_if_taken = (uint64_t)there < body->count && loops[there] == loops[index];
    if (stays_if_taken != (loops[index + 1] == loops[index]))
        return stays_if_taken ? STAYS_IN_LOOP : 1 - STAYS_IN_LOOP;
    return there > (int64_t)index ? FORWARD_TAKEN : BACKWARD_TAKEN;
}

static void leave(struct walk *walk, double chance, struct a64_flow rest)
{
    walk->flow.cost += chance * rest.cost;
    walk->flow.returns += chance * rest.returns;
}

static void go_to(struct walk *walk, double chance, uint64_t target)
{
    uint64_t index = (target - walk->body->function.start) / 4;
    if (index < walk->body->count)
        walk->chance[index] += chance;
    else
        leave(walk, chance, flow_within(walk->code, target, walk->depth + 1));
}

// An atomic operation or a sequence lock, which only retries, is none.
static bool is_tight_loop(const struct a64_body *body, size_t first, size_t last)
{
    for (size_t i = first; i < last; i++) {
        enum a64_op op = a64_decode(body->words[i], 0).op;
        bool retries = (body->words[i] & 0x3f000000) == 0x08000000 || body->words[i] == YIELD;
        if (retries || (op != A64_OTHER && op != A64_JUMP_IF))
            return false;
    }
    return true;
}

static void branch(struct walk *walk, double chance, size_t index, uint64_t target)
{
    const struct a64_body *body = walk->body;
    uint64_t address = body->function.start + index * 4, span = (address - target) / 4;
    double taken = a64_flow_taken(walk->code, body, index);
    if (span <= index && (span < TIGHT_LOOP || !body->has_record) &&
        is_tight_loop(body, index - span, index)) {
        double rounds = body->has_record ? TIGHT_LOOP_ROUNDS : LEAF_LOOP_ROUNDS;
        for (size_t i = index - span; i <= index; i++)
            walk->flow.cost += chance * rounds * a64_cost_of(body->words[i]);
        taken = 0;
    }
    go_to(walk, chance * taken, target);
    go_to(walk, chance * (1 - taken), address + 4);
}

static void step(struct walk *walk, double chance, size_t index)
{
    uint64_t address = walk->body->function.start + index * 4;
    struct a64_step step = a64_decode(walk->body->words[index], address);
    struct a64_flow callee = UNKNOWN_CALLEE;
    walk->flow.cost += chance * a64_cost_of(walk->body->words[index]);
    switch (step.op) {
    case A64_CALL:
        callee = flow_within(walk->code, a64_call_before(walk->code, address + 4).target,
                             walk->depth + 1);
        __attribute__((fallthrough));
    case A64_CALL_INDIRECT:
        walk->flow.cost += chance * callee.cost;
        go_to(walk, chance * callee.returns, address + 4);
        break;
    case A64_JUMP:
        go_to(walk, chance, step.target);
        break;
    case A64_JUMP_IF:
        branch(walk, chance, index, step.target);
        break;
    case A64_JUMP_INDIRECT:
        leave(walk, chance, UNKNOWN_CALLEE);
        break;
    case A64_RETURN:
        walk->flow.returns += chance;
        break;
    case A64_OTHER:
        go_to(walk, chance, address + 4);
        break;
    case A64_STORE_RECORD:
    case A64_TRAP:
        break;
    }
}

static struct a64_flow flow_within(struct a64_code *code, uint64_t address, int depth)
{
    const struct a64_flow *known = map_get(&code->flows, address);
    if (known)
        return *known;
    const struct a64_body *body = depth < CALL_DEPTH ? a64_body_at(code, address) : NULL;
    if (!body || (address - body->function.start) / 4 >= body->count)
        return UNKNOWN_CALLEE;
    SCOPED(free) double *chances = xcalloc(body->count, sizeof *chances);
    struct walk walk = {code, body, chances, .depth = depth};
    go_to(&walk, 1, address);
    for (int pass = 0; pass < PASSES; pass++) {
        for (size_t i = 0; i < body->count; i++) {
            double chance = chances[i];
            chances[i] = 0;
            if (chance > NEGLIGIBLE)
                step(&walk, chance, i);
        }
    }
    map_slot(&code->flows, address)->pointer =
        arena_copy(&code->arena, &walk.flow, sizeof walk.flow);
    return walk.flow;
}

struct a64_flow a64_flow_from(struct a64_code *code, uint64_t address)
{
    return flow_within(code, address, 0);
}

bool a64_flow_reaches(const struct a64_body *body, uint64_t from, uint64_t to)
{
    SCOPED(free) bool *seen = xcalloc(body->count + 1, sizeof *seen);
    DEFER(vec_deinit) u64_vec starts = {0};
    vec_push(&starts, from);
    while (starts.count) {
        uint64_t address = starts.items[--starts.count];
        for (size_t i; (i = (address - body->function.start) / 4) < body->count && !seen[i];
             address += 4) {
            struct a64_step step = a64_decode(body->words[i], address);
            seen[i] = true;
            if (address == to || step.op == A64_JUMP_INDIRECT)
                return true;
            if (step.op == A64_JUMP || step.op == A64_JUMP_IF)
                vec_push(&starts, step.target);
            if (step.op == A64_JUMP || step.op == A64_RETURN || step.op == A64_TRAP)
                break;
        }
    }
    return false;
}
