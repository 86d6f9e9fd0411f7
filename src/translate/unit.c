#include "translate/builder.h"

enum {
    LOOP_ALIGNMENT = 32,
    MOST_PUSHES_CHECKED = 8, // at once
    MOST_PADDING = 24,
    LONGEST_JOINED_LOOP = 256,
};

struct slot {
    struct instruction instruction;
    bool starts_block, starts_loop, follows_call;
    struct label *label;
};

struct plan {
    struct slot slots[UNIT_MAX_INSTRUCTIONS];
    size_t count;
    uint64_t end;
};

static bool is_call(const struct instruction *instruction)
{
    return instruction->kind == INSTRUCTION_CALL || instruction->kind == INSTRUCTION_INDIRECT_CALL;
}

static unsigned probe_at(const struct builder *b, uint64_t pc)
{
    const union map_value *probe = map_find(&b->options->probes, pc);
    unsigned kinds = probe ? (unsigned)probe->number : 0;
    vec_each (span, &b->options->probed)
        if (pc >= span->start && pc < span->end)
            kinds |= PROBE_INSTRUCTION;
    return kinds;
}

// A store into the code ahead must be seen by a fresh comparison.
static bool rewrites_what_follows(const struct builder *b, const struct instruction *instruction)
{
    struct operand operands[MAX_OPERANDS];
    uint64_t address;
    if (!b->source->compare_at[0])
        return false;
    bool relative = instruction_rip_operand(instruction, &address);
    return (relative ? address - b->source->pc < b->source->size : b->source->may_patch_itself) &&
           instruction_accesses(instruction, operands) && operands[0].flags & OPERAND_WRITE;
}

static bool in_vdso(const struct builder *b, uint64_t pc)
{
    return pc >= b->options->vdso_code.start && pc < b->options->vdso_code.end;
}

// False if the unit must end where another begins. That costs a jump, so it takes over two kinds:
// one where a thread merely resumed, and the rest of a loop that was first entered in its middle.
static bool make_way(const struct builder *b, const struct instruction *before, uint64_t pc)
{
    struct label *label = cache_find(b->cache, pc, false);
    if (!label)
        return true;
    uint64_t head = b->source->pc;
    bool was_resumed_at = !label->incoming && !is_call(before);
    if (label->unit->start != pc ||
        !(was_resumed_at || cache_has_jump(b->cache, head, pc, head + LONGEST_JOINED_LOOP)))
        return false;
    cache_drop_unit(b->cache, label->unit);
    return true;
}

// Reads on past branches and calls: most of that code will run, and a request costs more.
static void plan_instructions(const struct builder *b, struct plan *plan)
{
    const struct unit_source *source = b->source;
    plan->count = 0;
    plan->end = source->pc;
    while (plan->count < (b->is_step ? 1 : UNIT_MAX_INSTRUCTIONS)) {
        struct slot *slot = &plan->slots[plan->count];
        size_t offset = plan->end - source->pc;
        if ((plan->count && !make_way(b, &slot[-1].instruction, plan->end)) ||
            (in_vdso(b, plan->end) && map_find(&b->options->vdso, plan->end)))
            return;
        if (!instruction_skim(&b->cache->shapes, plan->end, source->bytes + offset,
                              source->size - offset, &slot->instruction))
            return;
        slot->follows_call = plan->count && is_call(&slot[-1].instruction);
        slot->starts_block = !plan->count || slot->follows_call || probe_at(b, plan->end);
        slot->starts_loop = false;
        plan->end += slot->instruction.length;
        plan->count++;
        if (!instruction_falls_through(&slot->instruction) ||
            rewrites_what_follows(b, &slot->instruction))
            return;
    }
}

static void plan_blocks(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        uint64_t target = plan->slots[i].instruction.target;
        if (target < plan->slots[0].instruction.pc || target >= plan->end)
            continue;
        for (size_t j = 0; j < plan->count; j++) {
            if (plan->slots[j].instruction.pc == target) {
                plan->slots[j].starts_block = true;
                plan->slots[j].starts_loop |= j <= i;
            }
        }
    }
}

static uint64_t block_end(const struct plan *plan, size_t first)
{
    for (size_t i = first + 1; i < plan->count; i++)
        if (plan->slots[i].starts_block)
            return plan->slots[i].instruction.pc;
    return plan->end;
}

static void begin_block(struct builder *b, const struct plan *plan, size_t index, enum table table)
{
    const struct slot *slot = &plan->slots[index];
    uint64_t pc = slot->instruction.pc;
    build_flush_steps(b);
    if (table != TABLE_COUNT)
        cache_emit_entry(b->cache, b->zone, slot->label, table);
    unsigned padding = -b->hot->address % LOOP_ALIGNMENT;
    if (slot->starts_loop && padding <= MOST_PADDING)
        emit_padding(b->hot, padding);
    slot->label->address = b->hot->address;
    if (b->source->compare_at[0])
        build_comparison(b, pc, block_end(plan, index));
    unsigned probe = probe_at(b, pc);
    if (probe) {
        struct emitter link = build_exit(b, b->hot, &slot->instruction, EXIT_PROBE, probe);
        cache_resume_at(link, b->hot->address);
    }
}

// A thread that we attach to may be inside the vDSO, reading the kernel's clock pages.
static bool reads_vdso_data(const struct builder *b, const struct instruction *instruction)
{
    struct operand operands[MAX_OPERANDS];
    return in_vdso(b, instruction->pc) && instruction_accesses(instruction, operands) == 1 &&
           !(operands[0].flags & OPERAND_WRITE) && operands[0].base != RSP;
}

static void build_plain(struct builder *b, const struct instruction *instruction)
{
    if (instruction->shape.repeats && !b->options->replay && !b->is_step)
        build_length_check(b, instruction);
    if (reads_vdso_data(b, instruction))
        build_input(b, instruction);
    else if (instruction->shape.scatters && !b->options->replay)
        build_scatter(b, instruction);
    else if (map_find(&b->options->careful, instruction->pc))
        build_careful(b, instruction);
    else
        build_copy(b, b->hot, instruction);
    b->steps++;
}

static void build_instruction(struct builder *b, const struct instruction *instruction)
{
    bool replay = b->options->replay;
    switch (instruction->kind) {
    case INSTRUCTION_PLAIN:
        build_plain(b, instruction);
        break;
    case INSTRUCTION_SYSCALL:
        build_exit(b, b->hot, instruction, EXIT_SYSCALL, 0);
        break;
    case INSTRUCTION_CPUID:
        build_exit(b, b->hot, instruction, replay ? EXIT_INPUT : EXIT_CPUID, 0);
        break;
    case INSTRUCTION_IRET:
        build_exit(b, b->hot, instruction, replay ? EXIT_INPUT : EXIT_IRET, 0);
        break;
    case INSTRUCTION_INPUT:
    case INSTRUCTION_X87_STATE:
        build_input(b, instruction);
        break;
    case INSTRUCTION_TRAP:
        if (!replay) {
            build_copy(b, b->hot, instruction);
            emit_padding(b->hot, 1); // so that the address after the trap is still in its mark
        }
        b->steps++;
        build_goto(b, instruction->pc + instruction->length, false);
        break;
    case INSTRUCTION_FAULT:
        build_copy(b, b->hot, instruction);
        break;
    case INSTRUCTION_INVALID:
        build_mark(b, instruction->pc, false, NO_REGISTER);
        EMIT(b->hot, 0x0f, 0x0b); // ud2
        break;
    case INSTRUCTION_UNKNOWN:
        build_exit(b, b->hot, instruction, EXIT_UNSUPPORTED, UNSUPPORTED_UNKNOWN);
        break;
    case INSTRUCTION_32_BIT:
        build_exit(b, b->hot, instruction, EXIT_UNSUPPORTED, UNSUPPORTED_32_BIT);
        break;
    default:
        build_transfer(b, instruction);
    }
}

static bool pushes_register(const struct instruction *instruction)
{
    const uint8_t *bytes = instruction->bytes;
    return instruction->length <= 2 && (instruction->length == 1 || bytes[0] == 0x41) &&
           (bytes[instruction->length - 1] & 0xf8) == 0x50;
}

// Returns how many of the following instructions it has covered too.
static unsigned build_watches(struct builder *b, const struct plan *plan, size_t index)
{
    const struct slot *slot = &plan->slots[index];
    unsigned more = 0;
    while (more < MOST_PUSHES_CHECKED - 1 && index + more + 1 < plan->count &&
           pushes_register(&slot[more].instruction) && !slot[more + 1].starts_block &&
           pushes_register(&slot[more + 1].instruction))
        more++;
    if (slot->instruction.kind != INSTRUCTION_INPUT)
        build_watch(b, &slot->instruction, more);
    return more;
}

static void build_instructions(struct builder *b, const struct plan *plan, enum table table)
{
    for (size_t i = 0, unchecked = 0; i < plan->count; i++) {
        const struct slot *slot = &plan->slots[i];
        if (slot->starts_block)
            begin_block(b, plan, i, !i ? table : slot->follows_call ? TABLE_RETURN : TABLE_COUNT);
        if (b->options->watch && i >= unchecked)
            unchecked = i + 1 + build_watches(b, plan, i);
        if (i + 1 < plan->count && !slot[1].starts_block &&
            !reads_vdso_data(b, &slot->instruction) &&
            build_covered_branch(b, &slot->instruction, &slot[1].instruction))
            i++;
        else
            build_instruction(b, &slot->instruction);
    }
    const struct instruction *last = &plan->slots[plan->count - 1].instruction;
    if (instruction_falls_through(last) && !is_call(last))
        build_goto(b, plan->end, instruction_ticks(last));
}

// The whole function counts as one instruction, so a thread is never seen inside it.
static struct label *build_vdso_function(struct builder *b, unsigned number, enum table table)
{
    const struct instruction whole = {.pc = b->source->pc};
    struct unit *unit = cache_add_unit(b->cache, whole.pc, whole.pc + 1);
    struct plan plan = {.count = 1, .end = whole.pc};
    plan.slots[0].instruction = whole;
    plan.slots[0].label = cache_add_label(b->cache, unit, whole.pc, b->is_step);
    begin_block(b, &plan, 0, table);
    build_exit(b, b->hot, &whole, EXIT_VDSO, number);
    cache_finish_unit(b->cache, unit);
    return plan.slots[0].label;
}

struct label *unit_translate(struct cache *cache, struct zone *zone,
                             const struct instrumentation *instrumentation,
                             const struct unit_source *source, enum table table,
                             feature_set *features)
{
    struct builder b; // large, so only its head is cleared
    __builtin_memset(&b, 0, offsetof(struct builder, jumps));
    b.cache = cache;
    b.zone = zone;
    b.hot = &zone->hot;
    b.cold = &zone->cold;
    b.options = instrumentation;
    b.source = source;
    b.is_step = table == TABLE_STEP;
    b.jump_count = 0;

    const union map_value *vdso_call = map_find(&instrumentation->vdso, source->pc);
    if (vdso_call)
        return build_vdso_function(&b, (unsigned)vdso_call->number, table);

    struct plan plan;
    plan_instructions(&b, &plan);
    if (!plan.count)
        return NULL;
    if (!b.is_step)
        plan_blocks(&plan);
    struct unit *unit = cache_add_unit(cache, source->pc, plan.end);
    for (struct slot *slot = plan.slots; slot < plan.slots + plan.count; slot++) {
        if (slot->starts_block)
            slot->label = cache_add_label(cache, unit, slot->instruction.pc, b.is_step);
        *features |= (feature_set)1 << slot->instruction.shape.feature >> 1;
    }
    build_instructions(&b, &plan, table);
    for (size_t i = 0; i < b.jump_count; i++)
        cache_link(cache, unit, b.jumps[i].operand, b.jumps[i].pc);
    cache_finish_unit(cache, unit);
    return plan.slots[0].label;
}
