// A random walk through the code: each branch splits the chance of getting there.
#include "kernel/a64_code.h"

enum {
    PASSES = 12,
    CALL_DEPTH = 4,
    TIGHT_LOOP = 24, // instructions
};

static const double FORWARD_TAKEN = 0.3; // compilers let the likely side fall through
static const double BACKWARD_TAKEN = 0.6;
static const double TIGHT_LOOP_ROUNDS = 8, LEAF_LOOP_ROUNDS = 64;
static const double NEGLIGIBLE = 1e-4;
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
static double cost_of(uint32_t word)
{
    if ((word & 0xffffff9f) == 0xd503201f && word & 0x60) // yield, wfe, wfi
        return word == 0xd503207f ? 1e5 : 300;
    if ((word & 0xfffff01f) == 0xd503201f) // other hints
        return 1;
    bool writes_system = (word & 0xffe00000) == 0xd5000000;
    return writes_system ? 20 : 1;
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

static bool is_tight_loop(const struct a64_body *body, size_t first, size_t last)
{
    for (size_t i = first; i < last; i++) {
        enum a64_op op = a64_decode(body->words[i], 0).op;
        if (op != A64_OTHER && op != A64_JUMP_IF)
            return false;
    }
    return true;
}

static void branch(struct walk *walk, double chance, size_t index, uint64_t target)
{
    const struct a64_body *body = walk->body;
    uint64_t address = body->function.start + index * 4, span = (address - target) / 4;
    double taken = target > address ? FORWARD_TAKEN : BACKWARD_TAKEN;
    if (span <= index && (span < TIGHT_LOOP || !body->has_record) &&
        is_tight_loop(body, index - span, index)) {
        double rounds = body->has_record ? TIGHT_LOOP_ROUNDS : LEAF_LOOP_ROUNDS;
        for (size_t i = index - span; i <= index; i++)
            walk->flow.cost += chance * rounds * cost_of(body->words[i]);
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
    walk->flow.cost += chance * cost_of(walk->body->words[index]);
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
