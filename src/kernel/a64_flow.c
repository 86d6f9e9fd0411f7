// The shape of a function's code: its loops, and what can follow what.
#include "kernel/a64_code.h"

// The chances of a branch. Compilers let the likely side fall through.
static const double STAYS_IN_LOOP = 0.8, FORWARD_TAKEN = 0.2, BACKWARD_TAKEN = 0.6;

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

bool a64_flow_same_loop(struct a64_code *code, const struct a64_body *body, size_t index,
                        uint64_t return_address)
{
    size_t call = a64_index(body, return_address - 4);
    const uint32_t *loops = loops_of(code, body);
    return index != call && index < body->count && loops[index] == loops[call];
}

bool a64_flow_repeats(struct a64_code *code, const struct a64_body *body, uint64_t return_address)
{
    return a64_flow_same_loop(code, body, a64_index(body, return_address), return_address);
}

uint32_t a64_flow_loop_writes(struct a64_code *code, const struct a64_body *body,
                              uint64_t return_address)
{
    uint32_t written = 0;
    size_t count = a64_flow_repeats(code, body, return_address) ? body->count : 0;
    for (size_t i = 0; i < count; i++)
        if (a64_flow_same_loop(code, body, i, return_address))
            written |= a64_cpu_writes(body->words[i]);
    return written;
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
