// A function's arguments come from following its caller's code to the call, and its caller's other
// registers from where it saved them.
#include "kernel/a64_entry.h"

enum {
    NO_WAY = UINT16_MAX,
    PASSES = 16,
};

static struct a64_entries *entries_of(struct a64_memory *memory)
{
    return CONTAINER_OF(memory, struct a64_entries, memory);
}

struct a64_value a64_entries_load(struct a64_entries *entries, uint64_t address, unsigned size)
{
    uint64_t aligned = ALIGN_DOWN(address, 8), raw = 0;
    if (!is_kernel_pointer(address) || address % 8 + size > 8)
        return (struct a64_value){0};
    if (!map_find(&entries->words, aligned)) {
        if (!kernel_read(entries->code->kernel, aligned, &raw, sizeof raw))
            return (struct a64_value){0};
        map_slot(&entries->words, aligned)->number = le64toh(raw);
    }
    raw = map_find(&entries->words, aligned)->number >> address % 8 * 8;
    return (struct a64_value){a64_low_bytes(raw, size), A64_LOADED};
}

static struct a64_value load(struct a64_memory *memory, uint64_t address, unsigned size)
{
    return a64_entries_load(entries_of(memory), address, size);
}

bool a64_entries_hit_record(const struct a64_entries *entries, const struct a64_cpu *cpu,
                            uint64_t address)
{
    return a64_cpu_is_local(cpu, address) &&
           map_find(&entries->record_words, ALIGN_DOWN(address, 8));
}

// On the way to a record, memory already shows what each store left.
static void store(struct a64_memory *memory, struct a64_cpu *cpu, uint64_t address, unsigned size,
                  struct a64_value value)
{
    struct a64_entries *entries = entries_of(memory);
    entries->hit_record |= a64_entries_hit_record(entries, cpu, address);
    // A small number may be in several registers by chance.
    if (size < 8 || !entries->in_prologue || !a64_cpu_is_local(cpu, address) ||
        (value.trust && !is_kernel_pointer(value.bits)))
        return;
    struct a64_value dumped = load(memory, address, size);
    for (unsigned number = A64_LAST_SCRATCH + 1; dumped.trust && number < A64_FP; number++)
        if (cpu->x[number].bits == value.bits && cpu->x[number].trust == value.trust)
            a64_cpu_learn(cpu, value, dumped.bits);
}

// For each instruction, and one past the last, how many more lead to the goal.
static uint16_t *distances_to(const struct a64_body *body, size_t goal)
{
    uint16_t *distances = xcalloc(body->count + 1, sizeof *distances);
    memset(distances, 0xff, (body->count + 1) * sizeof *distances);
    distances[goal] = 0;
    bool changed = true;
    for (int pass = 0; changed && pass < PASSES; pass++) {
        changed = false;
        for (size_t i = body->count; i-- > 0;) {
            struct a64_step step = a64_decode(body->words[i], i * 4);
            unsigned best = a64_goes_on(step.op) ? distances[i + 1] : NO_WAY;
            if ((step.op == A64_JUMP || step.op == A64_JUMP_IF) && step.target / 4 < body->count)
                best = MIN(best, (unsigned)distances[step.target / 4]);
            if (best + 1 < distances[i]) {
                distances[i] = (uint16_t)(best + 1);
                changed = true;
            }
        }
    }
    return distances;
}

// Runs to an instruction of the same function, over any calls. False if no path leads there.
static bool run_to(struct a64_entries *entries, struct a64_cpu *cpu, const struct a64_body *body,
                   uint64_t address)
{
    size_t goal = a64_index(body, address);
    if (goal == body->count)
        return false;
    SCOPED(free) uint16_t *distances = distances_to(body, goal);
    SCOPED(free) bool *seen = xcalloc(body->count, sizeof *seen);
    for (size_t at; (at = a64_index(body, cpu->pc)) != goal; seen[at] = true) {
        if (distances[at] == NO_WAY)
            return false;
        struct a64_step step = a64_decode(body->words[at], cpu->pc);
        if (step.op == A64_CALL || step.op == A64_CALL_INDIRECT) {
            a64_cpu_forget(cpu, 0, A64_LAST_SCRATCH);
            cpu->pc += 4;
        } else if (step.op == A64_JUMP_IF) {
            unsigned there = distances[a64_index(body, step.target)];
            struct a64_value taken = a64_cpu_takes(cpu, body->words[at]);
            bool is_free = there != NO_WAY && distances[at + 1] != NO_WAY && !seen[at];
            bool jumps = is_free && taken.trust ? taken.bits : there < distances[at + 1];
            cpu->pc = jumps ? step.target : cpu->pc + 4;
        } else if (step.op == A64_JUMP) {
            cpu->pc = step.target;
        } else {
            a64_cpu_execute(cpu, &entries->memory, body->words[at]);
        }
    }
    return true;
}

// The registers at the call that made the record. The pc is its target, or 0.
static struct a64_cpu at_call(struct a64_entries *entries, const struct a64_node *node,
                              const struct a64_cpu *blank)
{
    const struct a64_body *from = node->from;
    uint64_t call = node->record.pc - 4;
    struct a64_cpu cpu = node->parent == NO_RECORD ? *blank : entries->items[node->parent].cpu;
    if (!run_to(entries, &cpu, from, call)) {
        // Entry code has the saved registers for its frame, and passes their address.
        uint64_t inset = types_field(entries->code->kernel->types, "pt_regs", "stackframe").offset;
        cpu = *blank;
        cpu.x[A64_SP] = a64_sure(from->has_record ? a64_callers_sp(node) : node->record.fp - inset);
        cpu.pc = call - 4;
        run_to(entries, &cpu, from, call);
    }
    cpu.pc = node->call.target;
    size_t at = a64_index(from, call);
    if (node->call.op == A64_CALL_INDIRECT && at < from->count)
        cpu.pc = a64_cpu_target(&cpu, from->words[at]);
    return cpu;
}

static bool run_to_tail(struct a64_entries *entries, struct a64_cpu *cpu,
                        const struct a64_body *body, const struct a64_body *next)
{
    for (size_t at = 0; body && at < body->count; at++) {
        uint64_t address = body->function.start + at * 4;
        if (a64_decode(body->words[at], address).target == next->function.start)
            return run_to(entries, cpu, body, address);
    }
    return false;
}

// As far as the first branch, which is what the function does whenever it writes its record.
static void run_prologue(struct a64_entries *entries, struct a64_cpu *cpu,
                         const struct a64_body *body)
{
    entries->in_prologue = true;
    for (size_t at = a64_index(body, cpu->pc);
         at < body->count && a64_decode(body->words[at], 0).op == A64_OTHER &&
         !a64_loads_record(body->words[at]);
         at++)
        a64_cpu_execute(cpu, &entries->memory, body->words[at]);
    entries->in_prologue = false;
}

static void find(struct a64_entries *entries, struct a64_node *node, const struct a64_cpu *blank,
                 struct a64_entry *entry)
{
    entries->hit_record = false;
    struct a64_cpu cpu = at_call(entries, node, blank);
    entry->caller_ended = entries->hit_record;
    const struct a64_body *called = cpu.pc ? a64_body_at(entries->code, cpu.pc) : NULL;
    if (!node->owner && called && called->has_record && called->function.start == cpu.pc &&
        called->above == node->frame.end - node->frame.start)
        node->owner = called;
    const struct a64_body *body = node->owner;
    if (!body || !body->has_record)
        return;
    if (node->call.op == A64_CALL && called != body && !run_to_tail(entries, &cpu, called, body))
        a64_cpu_forget(&cpu, 0, A64_LAST_SCRATCH);
    cpu.pc = body->function.start;
    cpu.x[A64_SP] = a64_sure(node->address + body->above);
    if (!run_to(entries, &cpu, body, a64_after_prologue(body)))
        return;
    entries->hit_record = false;
    run_prologue(entries, &cpu, body);
    entry->ended = entries->hit_record;
    entry->cpu = cpu;
}

void a64_entries_find(struct a64_entries *entries, struct a64_code *code,
                      const struct kernel_task *task, a64_node_vec *nodes)
{
    *entries = (struct a64_entries){
        {load, store}, code, .items = xcalloc(nodes->count + 1, sizeof *entries->items)};
    const u64_vec *offsets = &code->kernel->per_cpu_offsets;
    struct a64_cpu blank = {.task = task->address};
    if ((uint64_t)task->cpu < offsets->count)
        blank.per_cpu_offset = offsets->items[task->cpu];
    a64_cpu_forget(&blank, 0, A64_SP);
    vec_each (node, nodes) {
        map_slot(&entries->record_words, node->address);
        map_slot(&entries->record_words, node->address + 8);
    }
    for (size_t i = 0; i < nodes->count; i++)
        if (!nodes->items[i].record.is_exception)
            find(entries, &nodes->items[i], &blank, &entries->items[i]);
}

void a64_entries_deinit(struct a64_entries *entries)
{
    free(entries->items);
    map_deinit(&entries->words);
    map_deinit(&entries->record_words);
}
