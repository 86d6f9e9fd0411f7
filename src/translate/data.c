// Translation of instructions that do not branch, and the checks that go in front of them.
#include <string.h>

#include "translate/builder.h"

enum {
    LARGEST_FILTERED_ACCESS = 64
};

static struct emitter exit_with_operands(struct builder *b, struct emitter *e,
                                         const struct instruction *at, enum exit_kind kind,
                                         unsigned detail, const struct operand *operands,
                                         unsigned count)
{
    struct exit_record record = {
        .pc = at->pc,
        .kind = (uint8_t)kind,
        .length = (uint8_t)at->length,
        .detail = (uint16_t)detail,
        .steps = (int16_t)b->steps,
        .operand_count = (uint8_t)count,
    };
    return cache_emit_exit(b->cache, e, &record, operands);
}

struct emitter build_exit(struct builder *b, struct emitter *e, const struct instruction *at,
                          enum exit_kind kind, unsigned detail)
{
    return exit_with_operands(b, e, at, kind, detail, NULL, 0);
}

// An exit in the line of the code, which the runtime comes back from.
static void build_detour(struct builder *b, const struct instruction *at, enum exit_kind kind,
                         unsigned detail, const struct operand *operands, unsigned count)
{
    struct emitter link = exit_with_operands(b, b->hot, at, kind, detail, operands, count);
    cache_resume_at(link, b->hot->address);
}

void build_mark(struct builder *b, uint64_t pc, bool spilled, unsigned scratch)
{
    cache_mark(b->cache, b->zone,
               (struct mark){.pc = pc, .spilled = spilled, .scratch = (uint8_t)scratch});
    b->linear_address = 0;
}

static void mark_copy(struct builder *b, const struct instruction *instruction)
{
    if (b->linear_address != b->hot->address || b->linear_pc != instruction->pc)
        cache_mark(b->cache, b->zone,
                   (struct mark){.pc = instruction->pc, .linear = true, .scratch = NO_REGISTER});
    b->linear_address = b->hot->address + instruction->length;
    b->linear_pc = instruction->pc + instruction->length;
}

// Runs the instruction with a borrowed register as its memory operand. That holds `*address`,
// or hot.address if there is none.
static void build_rebased(struct builder *b, struct emitter *e,
                          const struct instruction *instruction, const uint64_t *address)
{
    uint16_t used = instruction_registers(instruction, false);
    enum gpr scratch = !(used & 1 << RSI) ? RSI : !(used & 1 << RDI) ? RDI : RBX;
    emit_memory(e, OP_STORE, true, scratch, HOT_FIELD(b->cache, scratch));
    if (address)
        emit_constant(e, scratch, *address);
    else
        emit_memory(e, OP_LOAD, true, scratch, HOT_FIELD(b->cache, address));
    if (e == b->hot)
        build_mark(b, instruction->pc, false, scratch);
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    emit_bytes(e, bytes, instruction_rebase(instruction, scratch, bytes));
    emit_memory(e, OP_LOAD, true, scratch, HOT_FIELD(b->cache, scratch));
}

void build_copy(struct builder *b, struct emitter *e, const struct instruction *instruction)
{
    uint64_t address = 0;
    bool relative = instruction_rip_operand(instruction, &address);
    int64_t distance = (int64_t)(address - e->address - instruction->length);
    if (relative && (!fits_32_bits(distance) || instruction->shape.narrow)) {
        build_rebased(b, e, instruction, &address);
        return;
    }
    if (e == b->hot)
        mark_copy(b, instruction);
    unsigned offset = instruction->shape.rip_offset;
    struct emitter displacement = {e->bytes + offset, e->address + offset};
    emit_bytes(e, instruction->bytes, instruction->length);
    if (relative)
        emit_number(&displacement, distance, 4);
}

static void store_constant(struct builder *b, struct operand place, uint32_t value)
{
    emit_memory(b->hot, OP_STORE_CONSTANT, false, 0, place);
    emit_number(b->hot, value, 4);
}

void build_scatter(struct builder *b, const struct instruction *instruction)
{
    struct operand operands[MAX_OPERANDS], place = HOT_FIELD(b->cache, scatter_operand);
    ASSERT(instruction_accesses(instruction, operands));
    for (size_t at = 0; at < sizeof *operands; at += 4, place.displacement += 4) {
        uint32_t word;
        memcpy(&word, (const char *)operands + at, sizeof word);
        store_constant(b, place, word);
    }
    EMIT(b->hot, 0xc5, 0xf8); // with the next opcode, kmovw
    emit_memory(b->hot, 0x91, false, operands[0].selector, HOT_FIELD(b->cache, scatter_mask));
    build_copy(b, b->hot, instruction);
    store_constant(b, HOT_FIELD(b->cache, scatter_mask), 0);
}

// A loop around a long copy takes minutes to use up its ticks, so the runtime must get a look in.
void build_length_check(struct builder *b, const struct instruction *instruction)
{
    emit_memory(b->hot, OP_STORE, true, RCX, HOT_FIELD(b->cache, rcx));
    EMIT(b->hot, 0x0f, 0xc9); // bswap ecx, to see whether the count is below 65,536
    emit_low_16_to_rcx(b->hot, RCX);
    struct emitter is_short = emit_short(b->hot, OP_JRCXZ);
    aim(emit_jump(b->hot, CONDITION_ALWAYS), b->cold->address);
    aim_short(is_short, b->hot->address);
    emit_memory(b->hot, OP_LOAD, true, RCX, HOT_FIELD(b->cache, rcx));
    emit_memory(b->cold, OP_LOAD, true, RCX, HOT_FIELD(b->cache, rcx));
    cache_resume_at(build_exit(b, b->cold, instruction, EXIT_LONG_STRING, 0), b->hot->address);
}

void build_careful_address(struct builder *b, const struct instruction *instruction,
                           const struct operand *operand)
{
    build_detour(b, instruction, EXIT_ACCESS, 0, operand, 1);
}

void build_careful(struct builder *b, const struct instruction *instruction)
{
    struct instruction storage;
    instruction = instruction_in_full(instruction, &storage);
    const ZydisDecodedInstruction *decoded = &instruction->decoded;
    struct operand operands[MAX_OPERANDS];
    unsigned count = instruction_accesses(instruction, operands);
    bool explicit = decoded->attributes & ZYDIS_ATTRIB_HAS_MODRM && decoded->raw.modrm.mod != 3;
    if (count && decoded->meta.category == ZYDIS_CATEGORY_STRINGOP) {
        build_detour(b, instruction, EXIT_STRING, decoded->opcode, operands, count);
        build_copy(b, b->hot, instruction);
    } else if (count && explicit &&
               !(operands[0].flags & (OPERAND_FS | OPERAND_GS | OPERAND_IRREGULAR))) {
        build_careful_address(b, instruction, &operands[0]);
        build_rebased(b, b->hot, instruction, NULL);
        if (operands[0].flags & OPERAND_WRITE)
            build_detour(b, instruction, EXIT_COMMIT, 0, NULL, 0);
    } else {
        build_copy(b, b->hot, instruction); // if it faults again, the recording ends
    }
}

void build_input(struct builder *b, const struct instruction *instruction)
{
    struct operand operands[MAX_OPERANDS];
    bool writes = instruction_accesses(instruction, operands) && operands[0].flags & OPERAND_WRITE;
    if (!b->options->replay || instruction->kind == INSTRUCTION_X87_STATE)
        build_copy(b, b->hot, instruction);
    exit_with_operands(b, b->hot, instruction, EXIT_INPUT, instruction_registers(instruction, true),
                       operands, writes);
}

// Returns the jump that is taken unless the access may be to watched memory. Leaves rcx spilled.
static struct emitter build_filter(struct builder *b, struct operand operand)
{
    struct emitter *e = b->hot;
    struct operand filter = memory_at(
        RCX, (int64_t)(b->cache->home->address + HOME_TABLES + offsetof(struct tables, watched)));
    operand.displacement = (int16_t)operand.displacement;
    emit_memory(e, OP_STORE, true, RCX, HOT_FIELD(b->cache, rcx));
    emit_memory(e, OP_LEA, false, RCX, operand);
    emit_low_16_to_rcx(e, RCX);
    emit_memory(e, OP_LOAD_BYTE, false, RCX, filter);
    return emit_short(e, OP_JRCXZ);
}

void build_watch(struct builder *b, const struct instruction *instruction, unsigned more_pushes)
{
    struct operand operands[MAX_OPERANDS];
    unsigned count = instruction_accesses(instruction, operands), watched = 0;
    bool filterable = true;
    if (more_pushes) { // on a hit the first is stepped, and the rest are checked anew
        operands[0].displacement -= (int64_t)8 * more_pushes;
        operands[0].size = (uint16_t)(8 + 8 * more_pushes);
    }
    for (unsigned i = 0; i < count; i++) {
        if (!(operands[i].flags & b->options->watch))
            continue;
        watched |= 1U << i;
        filterable &=
            operands[i].size <= LARGEST_FILTERED_ACCESS &&
            !(operands[i].flags & (OPERAND_FS | OPERAND_GS | OPERAND_REPEATED | OPERAND_IRREGULAR));
    }
    if (!watched)
        return;
    if (!filterable || watched == 3) {
        build_detour(b, instruction, EXIT_WATCH, 0, operands, count);
        return;
    }
    struct emitter miss = build_filter(b, operands[watched - 1]);
    aim(emit_jump(b->hot, CONDITION_ALWAYS), b->cold->address);
    aim_short(miss, b->hot->address);
    emit_memory(b->hot, OP_LOAD, true, RCX, HOT_FIELD(b->cache, rcx));
    emit_memory(b->cold, OP_LOAD, true, RCX, HOT_FIELD(b->cache, rcx));
    cache_resume_at(exit_with_operands(b, b->cold, instruction, EXIT_WATCH, 0, operands, count),
                    b->hot->address);
}

static void restore_after_comparison(struct builder *b, struct emitter *e)
{
    EMIT(e, 0x04, 0x7f, 0x9e); // add al, 127 (sets the overflow flag from al); sahf
    emit_memory(e, OP_LOAD, true, RAX, HOT_FIELD(b->cache, scratch));
    emit_memory(e, OP_LOAD, true, R11, HOT_FIELD(b->cache, r11));
}

// Shows the runtime where comparing costs most. The flags have been saved.
static void build_sample(struct builder *b, uint64_t pc, uint64_t size, uint64_t retry)
{
    enum {
        SUBTRACT = 5,
        FIXED_EFFORT = 32, // in bytes compared
    };
    struct operand page = memory_at(NO_REGISTER, (int64_t)b->source->guardable);
    emit_memory(b->hot, OP_GROUP_ADD, true, SUBTRACT, HOT_FIELD(b->cache, effort));
    emit_number(b->hot, FIXED_EFFORT + size, 4);
    aim(emit_jump(b->hot, CONDITION_CARRY), b->cold->address);
    restore_after_comparison(b, b->cold);
    cache_resume_at(
        exit_with_operands(b, b->cold, &(struct instruction){.pc = pc}, EXIT_SAMPLE, 0, &page, 1),
        retry);
}

void build_comparison(struct builder *b, uint64_t start, uint64_t end)
{
    enum {
        COMPARE_BYTE = 0x80,
        COMPARE_WORD = 0x81,
        COMPARE = 7
    };
    struct emitter *e = b->hot;
    uint64_t stale = b->cold->address, offset = start - b->source->pc, size = end - start;
    uint64_t retry = e->address;
    restore_after_comparison(b, b->cold);
    build_exit(b, b->cold, &(struct instruction){.pc = start}, EXIT_STALE,
               b->is_step ? TABLE_STEP : TABLE_COUNT);

    emit_memory(e, OP_STORE, true, RAX, HOT_FIELD(b->cache, scratch));
    emit_memory(e, OP_STORE, true, R11, HOT_FIELD(b->cache, r11));
    emit_memory(e, OP_STORE, true, RCX, HOT_FIELD(b->cache, rcx));
    EMIT(e, 0x9f, 0x0f, 0x90, 0xc0); // lahf; seto al
    if (b->source->guardable && !b->options->replay && !b->is_step)
        build_sample(b, start, size, retry);
    build_mark(b, start, true, RAX);
    for (unsigned place = 0; place < 2 && b->source->compare_at[place]; place++) {
        emit_constant(e, R11, b->source->compare_at[place] + offset);
        for (uint64_t at = 0, width; at < size; at += width) {
            width = (start + at) % 4 || size - at < 4 ? 1 : 4; // alignment may be being checked
            emit_memory(e, width == 1 ? COMPARE_BYTE : COMPARE_WORD, false, COMPARE,
                        memory_at(R11, (int64_t)at));
            emit_bytes(e, b->source->bytes + offset + at, width);
            aim(emit_jump(e, CONDITION_NOT_ZERO), stale);
        }
    }
    restore_after_comparison(b, e);
}
