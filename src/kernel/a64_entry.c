// A function's arguments come from following its caller's code to the call, and its caller's other
// registers from where it saved them.
#include "kernel/a64_entry.h"

enum {
    NO_WAY = UINT16_MAX,
    PASSES = 16,
};

// The registers of a caller at a call, of those that a call keeps.
struct kept {
    struct a64_value x[A64_FP];
};

static struct a64_entries *entries_of(struct a64_memory *memory)
{
    return CONTAINER_OF(memory, struct a64_entries, memory);
}

static struct a64_value word_at(struct a64_entries *entries, uint64_t aligned)
{
    if (!is_kernel_pointer(aligned))
        return (struct a64_value){0};
    union map_value *place = map_slot(&entries->places, aligned);
    if (!place->number) {
        uint64_t raw, source = (uint64_t)1 << entries->words.count % 64;
        vec_push(&entries->words, kernel_read(entries->code->kernel, aligned, &raw, sizeof raw)
                                      ? (struct a64_value){le64toh(raw), A64_LOADED, source}
                                      : (struct a64_value){0});
        place->number = entries->words.count;
    }
    return entries->words.items[place->number - 1];
}

struct a64_value a64_entries_load(struct a64_entries *entries, uint64_t address, unsigned size)
{
    uint64_t aligned = ALIGN_DOWN(address, 8);
    struct a64_value low = word_at(entries, aligned);
    struct a64_value high = address % 8 + size > 8 ? word_at(entries, aligned + 8) : low;
    return a64_bytes_of(low, high, address % 8, size);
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
    struct a64_value dumped = load(memory, address, size);
    if (!value.trust && value.bits && size == 8 && dumped.trust)
        a64_cpu_learn(cpu, value, dumped);
}

// A switch may jump to whatever nothing falls through to. One past the last instruction if none of
// those leads to the goal.
static size_t nearest_case(const struct a64_body *body, const uint16_t *distances)
{
    size_t nearest = body->count;
    for (size_t i = 1; i < body->count; i++)
        if (distances[i] < distances[nearest] && !a64_goes_on(a64_decode(body->words[i - 1], 0).op))
            nearest = i;
    return nearest;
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
        unsigned by_switch = distances[nearest_case(body, distances)];
        for (size_t i = body->count; i-- > 0;) {
            struct a64_step step = a64_decode(body->words[i], i * 4);
            unsigned best = a64_goes_on(step.op) ? distances[i + 1] : NO_WAY;
            if ((step.op == A64_JUMP || step.op == A64_JUMP_IF) && step.target / 4 < body->count)
                best = MIN(best, (unsigned)distances[step.target / 4]);
            if (step.op == A64_JUMP_INDIRECT)
                best = by_switch;
            if (best + 1 < distances[i]) {
                distances[i] = (uint16_t)(best + 1);
                changed = true;
            }
        }
    }
    return distances;
}

static void pass_over(struct a64_entries *entries, struct a64_cpu *cpu, uint32_t word)
{
    enum a64_op op = a64_decode(word, 0).op;
    if (op == A64_CALL || op == A64_CALL_INDIRECT)
        a64_cpu_forget(cpu, 0, A64_LAST_SCRATCH);
    else if (op == A64_OTHER || op == A64_STORE_RECORD)
        a64_cpu_execute(cpu, &entries->memory, word);
}

// Runs to an instruction of the same function, over any calls. False if no path leads there.
// Appends the index of each instruction to any `path`.
static bool run_to(struct a64_entries *entries, struct a64_cpu *cpu, const struct a64_body *body,
                   uint64_t address, u64_vec *path)
{
    size_t goal = a64_index(body, address);
    if (goal == body->count)
        return false;
    SCOPED(free) uint16_t *distances = distances_to(body, goal);
    SCOPED(free) bool *seen = xcalloc(body->count, sizeof *seen);
    for (size_t at; (at = a64_index(body, cpu->pc)) != goal; seen[at] = true) {
        if (distances[at] == NO_WAY)
            return false;
        if (path)
            vec_push(path, at);
        struct a64_step step = a64_decode(body->words[at], cpu->pc);
        bool jumps = step.op == A64_JUMP || step.op == A64_JUMP_INDIRECT;
        if (step.op == A64_JUMP_INDIRECT) {
            step.target = a64_cpu_target(cpu, body->words[at]);
            if (seen[at] || distances[a64_index(body, step.target)] == NO_WAY)
                step.target = body->function.start + nearest_case(body, distances) * 4;
        }
        if (step.op == A64_JUMP_IF) {
            unsigned there = distances[a64_index(body, step.target)];
            struct a64_value taken = a64_cpu_takes(cpu, body->words[at]);
            bool is_free = there != NO_WAY && distances[at + 1] != NO_WAY && !seen[at];
            jumps = is_free && taken.trust ? taken.bits : there < distances[at + 1];
        }
        uint64_t next = jumps ? step.target : cpu->pc + 4;
        pass_over(entries, cpu, body->words[at]);
        cpu->pc = next;
    }
    return true;
}

// The caller's registers as the prologue saved them.
static void read_kept(struct a64_entries *entries, const struct a64_node *node, struct kept *kept)
{
    const struct a64_body *body = node->owner;
    if (!body)
        return;
    for (unsigned i = 0; i < A64_KEPT_COUNT; i++) {
        struct a64_value saved = a64_entries_load(entries, node->address + body->kept_at[i], 8);
        if (body->kept_at[i] && saved.trust)
            kept->x[A64_FIRST_KEPT + i] = a64_sure(saved.bits);
    }
}

static bool is_same(struct a64_value a, struct a64_value b)
{
    return a.bits == b.bits && a.trust == b.trust;
}

// A small number may be in several registers by chance, and another kept one may be the start from
// which a loop has moved this one.
static void correct(struct a64_cpu *cpu, unsigned number, struct a64_value real)
{
    struct a64_value old = cpu->x[number];
    if (!old.trust)
        a64_cpu_learn(cpu, old, real);
    for (unsigned copy = 0; copy <= A64_LAST_SCRATCH && is_kernel_pointer(old.bits); copy++)
        if (is_same(cpu->x[copy], old))
            cpu->x[copy] = real;
    cpu->x[number] = real;
}

// Follows the path again. Each register gets its saved value where it was last written, so that
// the arguments are made from that. One that a loop changes is otherwise a guess.
static void retrace(struct a64_entries *entries, struct a64_cpu *cpu, const struct a64_node *node,
                    const u64_vec *path, const struct kept *kept)
{
    const struct a64_body *from = node->from;
    uint32_t varying = a64_flow_loop_writes(entries->code, from, node->record.pc);
    size_t settled[A64_FP] = {0};
    for (size_t i = 0; i < path->count; i++) {
        uint32_t written = a64_cpu_writes(from->words[path->items[i]]);
        for (unsigned number = 0; number < A64_FP; number++)
            settled[number] = written >> number & 1 ? i + 1 : settled[number];
    }
    for (size_t i = 0; i <= path->count; i++) {
        for (unsigned number = 0; number < A64_FP; number++) {
            if (settled[number] != i)
                continue;
            if (kept->x[number].trust)
                correct(cpu, number, kept->x[number]);
            else if (varying >> number & 1 &&
                     (!i || !a64_flow_same_loop(entries->code, from, path->items[i - 1],
                                                node->record.pc)))
                cpu->x[number] = a64_at_most(cpu->x[number], A64_GUESSED);
        }
        if (i < path->count) {
            cpu->pc = from->function.start + path->items[i] * 4;
            pass_over(entries, cpu, from->words[path->items[i]]);
        }
    }
}

// The registers at the call that made the record. The pc is its target, or 0.
static struct a64_cpu at_call(struct a64_entries *entries, const struct a64_node *node,
                              const struct kept *kept)
{
    const struct a64_body *from = node->from;
    uint64_t call = node->record.pc - 4;
    DEFER(vec_deinit) u64_vec path = {0};
    struct a64_cpu cpu =
        node->parent == NO_RECORD ? entries->blank : entries->items[node->parent].cpu;
    struct a64_cpu scout = cpu;
    if (!run_to(entries, &scout, from, call, &path)) {
        // Entry code has the saved registers for its frame, and passes their address.
        uint64_t inset = types_field(entries->code->kernel->types, "pt_regs", "stackframe").offset;
        cpu = entries->blank;
        cpu.x[A64_SP] = a64_sure(from->has_record ? a64_callers_sp(node) : node->record.fp - inset);
        path.count = 0;
        if (a64_index(from, call - 4) < from->count)
            vec_push(&path, a64_index(from, call - 4));
    }
    retrace(entries, &cpu, node, &path, kept);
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
            return run_to(entries, cpu, body, address, NULL);
    }
    return false;
}

// As far as the first branch, which is what the function does whenever it writes its record.
static void run_prologue(struct a64_entries *entries, struct a64_cpu *cpu,
                         const struct a64_body *body)
{
    for (size_t at = a64_index(body, cpu->pc);
         at < body->count && a64_decode(body->words[at], 0).op == A64_OTHER &&
         !a64_loads_record(body->words[at]);
         at++)
        a64_cpu_execute(cpu, &entries->memory, body->words[at]);
}

// A system call's frame has no known size, since the frame above it varies.
static bool fits(const struct a64_node *node, const struct a64_body *body)
{
    return body->has_record &&
           (node->frame.end ? body->above == node->frame.end - node->frame.start
                            : a64_is_system_call(node) && strstr(body->function.name, "sys_"));
}

static void find(struct a64_entries *entries, struct a64_node *node, struct a64_entry *entry)
{
    struct kept kept = {0};
    read_kept(entries, node, &kept);
    entries->hit_record = false;
    struct a64_cpu cpu = at_call(entries, node, &kept);
    entry->caller_ended = entries->hit_record;
    const struct a64_body *called = cpu.pc ? a64_body_at(entries->code, cpu.pc) : NULL;
    if (!node->owner && called && called->function.start == cpu.pc && fits(node, called)) {
        node->owner = called;
        read_kept(entries, node, &kept);
        cpu = at_call(entries, node, &kept);
    }
    const struct a64_body *body = node->owner;
    if (!body || !body->has_record)
        return;
    if (node->call.op == A64_CALL && called != body && !run_to_tail(entries, &cpu, called, body))
        a64_cpu_forget(&cpu, 0, A64_LAST_SCRATCH);
    cpu.pc = body->function.start;
    cpu.x[A64_SP] = a64_sure(node->address + body->above);
    if (!run_to(entries, &cpu, body, a64_after_prologue(body), NULL))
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
    entries->blank.task = task->address;
    if ((uint64_t)task->cpu < offsets->count)
        entries->blank.per_cpu_offset = offsets->items[task->cpu];
    a64_cpu_forget(&entries->blank, 0, A64_SP);
    vec_each (node, nodes) {
        map_slot(&entries->record_words, node->address);
        map_slot(&entries->record_words, node->address + 8);
    }
    for (size_t i = 0; i < nodes->count; i++)
        if (!nodes->items[i].record.is_exception)
            find(entries, &nodes->items[i], &entries->items[i]);
}

void a64_entries_deinit(struct a64_entries *entries)
{
    free(entries->items);
    map_deinit(&entries->places);
    vec_deinit(&entries->words);
    map_deinit(&entries->record_words);
}
