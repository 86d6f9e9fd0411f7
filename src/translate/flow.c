// Translation of branches, and the software clock that they drive. The guest's flags are exact
// wherever it could see them: counting either avoids them or hides behind an instruction of the
// guest's own that overwrites them.
#include "translate/builder.h"

enum {
    OP_RETURN_AND_POP = 0xc2,
    OP_GROUP_FF = 0xff,
    FF_DECREMENT = 1,
    FF_JUMP = 4,
};

static struct operand counter_of(const struct builder *b, const struct instruction *instruction)
{
    struct operand counter = HOT_FIELD(b->cache, counter);
    counter.displacement += (int64_t)(sizeof(uint64_t) * counter_for(instruction->pc));
    return counter;
}

static void spill(struct builder *b, enum gpr reg)
{
    emit_memory(b->hot, OP_STORE, true, reg,
                reg == RCX ? HOT_FIELD(b->cache, rcx) : HOT_FIELD(b->cache, r11));
}

static void unspill(struct builder *b, struct emitter *e, enum gpr reg)
{
    emit_memory(e, OP_LOAD, true, reg,
                reg == RCX ? HOT_FIELD(b->cache, rcx) : HOT_FIELD(b->cache, r11));
}

static bool counts_steps(const struct builder *b)
{
    return b->options->count_steps && !b->is_step;
}

void build_flush_steps(struct builder *b)
{
    if (counts_steps(b) && b->steps) {
        spill(b, RCX);
        emit_memory(b->hot, OP_LOAD, false, RCX, HOT_FIELD(b->cache, steps));
        emit_memory(b->hot, OP_LEA, false, RCX, memory_at(RCX, b->steps));
        emit_memory(b->hot, OP_STORE, false, RCX, HOT_FIELD(b->cache, steps));
        unspill(b, b->hot, RCX);
    }
    b->steps = 0;
}

static void restart_steps(struct builder *b)
{
    if (counts_steps(b)) {
        emit_memory(b->hot, OP_STORE_CONSTANT, false, 0, HOT_FIELD(b->cache, steps));
        emit_number(b->hot, 0, 4);
    }
    b->steps = 0;
}

// Aims a jump at guest code; in a single step, at the runtime.
static void send(struct builder *b, struct emitter operand, uint64_t pc, bool ticked)
{
    if (b->is_step) {
        aim(operand, b->cold->address);
        build_exit(b, b->cold, &(struct instruction){.pc = pc}, EXIT_STEP, ticked);
    } else {
        b->jumps[b->jump_count].operand = operand;
        b->jumps[b->jump_count++].pc = pc;
    }
}

void build_goto(struct builder *b, uint64_t pc, bool ticked)
{
    build_flush_steps(b);
    send(b, emit_jump(b->hot, CONDITION_ALWAYS), pc, ticked);
}

// Leaves the counter's new value in rcx, and returns the jump that is taken if that is 0.
static struct emitter try_tick(struct builder *b, const struct instruction *instruction)
{
    emit_memory(b->hot, OP_LOAD, true, RCX, counter_of(b, instruction));
    emit_memory(b->hot, OP_LEA, true, RCX, memory_at(RCX, -1));
    return emit_short(b->hot, OP_JRCXZ);
}

// jrcxz reaches only 127 bytes, so it goes through a jump at the hot end.
static void catch_expiry(struct builder *b, const struct instruction *instruction,
                         struct emitter expired, uint64_t retry, bool r11_spilled)
{
    aim_short(expired, b->hot->address);
    aim(emit_jump(b->hot, CONDITION_ALWAYS), b->cold->address);
    unspill(b, b->cold, RCX);
    if (r11_spilled)
        unspill(b, b->cold, R11);
    bool is_return = instruction->kind == INSTRUCTION_RETURN;
    cache_resume_at(build_exit(b, b->cold, instruction, EXIT_TICK, is_return), retry);
}

static void push_return_address(struct builder *b, const struct instruction *call)
{
    uint64_t address = call->pc + call->length;
    if (fits_32_bits((int64_t)address)) {
        EMIT(b->hot, 0x68);
        emit_number(b->hot, address, 4);
        return;
    }
    EMIT(b->hot, 0xff, 0x35); // push [rip + ...]
    emit_number(b->hot, cache_add_constant(b->zone, address) - b->hot->address - 4, 4);
}

static enum condition condition_of(const struct instruction *branch)
{
    return branch->shape.opcode & 0xf;
}

// The jump itself, once it has been counted.
static void build_direct_jump(struct builder *b, const struct instruction *instruction)
{
    bool ticks = instruction_ticks(instruction);
    if (instruction->kind == INSTRUCTION_BRANCH) {
        send(b, emit_jump(b->hot, condition_of(instruction)), instruction->target, ticks);
    } else if (instruction->kind == INSTRUCTION_SHORT_BRANCH) {
        emit_bytes(b->hot, instruction->bytes, instruction->length - 1);
        EMIT(b->hot, 2, OP_JUMP_SHORT, 5);
        build_goto(b, instruction->target, ticks);
    } else {
        if (instruction->kind == INSTRUCTION_TRANSACTION)
            emit_constant(b->hot, RAX, 0); // aborted, and not worth a retry
        build_goto(b, instruction->target, ticks);
    }
}

static void build_ticking_jump(struct builder *b, const struct instruction *instruction)
{
    uint64_t retry = b->hot->address;
    int steps_before = b->steps;
    bool is_call = instruction->kind == INSTRUCTION_CALL;
    spill(b, RCX);
    if (is_call) { // its push may fault
        spill(b, R11);
        build_mark(b, instruction->pc, true, NO_REGISTER);
    }
    struct emitter expired = try_tick(b, instruction);
    if (is_call)
        push_return_address(b, instruction);
    emit_memory(b->hot, OP_STORE, true, RCX, counter_of(b, instruction));
    unspill(b, b->hot, RCX);
    restart_steps(b);
    build_direct_jump(b, instruction);

    bool goes_on = !is_call && instruction_falls_through(instruction);
    struct emitter past = goes_on ? emit_short(b->hot, OP_JUMP_SHORT) : *b->hot;
    b->steps = steps_before;
    catch_expiry(b, instruction, expired, retry, false);
    b->steps = 0;
    if (goes_on)
        aim_short(past, b->hot->address);
}

// Puts an indirect jump's or call's target in r11.
static void load_target(struct builder *b, const struct instruction *instruction, bool careful)
{
    struct operand memory;
    unsigned reg = instruction_branch_source(instruction, &memory);
    if (reg != NO_REGISTER) {
        emit_move(b->hot, R11, reg);
    } else if (careful) {
        emit_memory(b->hot, OP_LOAD, true, R11, HOT_FIELD(b->cache, address));
        emit_memory(b->hot, OP_LOAD, true, R11, memory_at(R11, 0));
    } else {
        emit_load_from(b->hot, OP_LOAD, R11, memory);
    }
}

static void move_stack(struct builder *b, const struct instruction *instruction)
{
    if (instruction->kind == INSTRUCTION_INDIRECT_CALL) {
        push_return_address(b, instruction);
    } else if (instruction->kind == INSTRUCTION_RETURN) {
        EMIT(b->hot, 0x41, 0x5b); // pop r11
        const uint8_t *end = instruction->bytes + instruction->length;
        int64_t extra = instruction->shape.opcode == OP_RETURN_AND_POP ? end[-2] | end[-1] << 8 : 0;
        if (extra)
            emit_memory(b->hot, OP_LEA, true, RSP, memory_at(RSP, extra));
    }
}

// Whatever can fault comes before the counter is stored, so a fault never has a tick to undo.
static void build_indirect(struct builder *b, const struct instruction *instruction)
{
    bool is_return = instruction->kind == INSTRUCTION_RETURN;
    struct operand memory;
    uint64_t retry = b->hot->address;
    bool careful = !is_return && map_find(&b->options->careful, instruction->pc) &&
                   instruction_branch_source(instruction, &memory) == NO_REGISTER &&
                   !(memory.flags & (OPERAND_FS | OPERAND_GS));
    if (careful)
        build_careful_address(b, instruction, &memory);
    spill(b, RCX);
    spill(b, R11);
    build_mark(b, instruction->pc, true, NO_REGISTER);
    if (!is_return)
        load_target(b, instruction, careful);
    if (b->is_step) {
        move_stack(b, instruction);
        emit_memory(b->hot, OP_STORE, true, R11, HOT_FIELD(b->cache, target));
        unspill(b, b->hot, R11);
        build_exit(b, b->hot, instruction, EXIT_STEP_INDIRECT, 1);
        return;
    }
    int steps_before = b->steps;
    struct emitter expired = try_tick(b, instruction);
    move_stack(b, instruction);
    emit_memory(b->hot, OP_STORE, true, RCX, counter_of(b, instruction));
    restart_steps(b);
    emit_low_16_to_rcx(b->hot, R11);
    uint64_t table = b->cache->home->address + HOME_TABLES +
                     (is_return ? TABLE_RETURN : TABLE_JUMP) * sizeof(uint64_t[TABLE_SLOTS]);
    emit_memory(b->hot, OP_GROUP_FF, false, FF_JUMP,
                (struct operand){
                    .displacement = (int64_t)table, .base = NO_REGISTER, .index = RCX, .scale = 8});
    b->steps = steps_before;
    catch_expiry(b, instruction, expired, retry, true);
    b->steps = 0;
}

void build_transfer(struct builder *b, const struct instruction *instruction)
{
    if (!instruction->shape.target_size) {
        build_indirect(b, instruction);
    } else if (instruction_ticks(instruction) && !b->is_step) {
        build_ticking_jump(b, instruction);
    } else {
        if (instruction->kind == INSTRUCTION_CALL) {
            build_mark(b, instruction->pc, false, NO_REGISTER);
            push_return_address(b, instruction);
        }
        b->steps++;
        build_flush_steps(b);
        build_direct_jump(b, instruction);
    }
}

bool build_covered_branch(struct builder *b, const struct instruction *cover,
                          const struct instruction *branch)
{
    if (branch->kind != INSTRUCTION_BRANCH)
        return false;
    bool ticks = instruction_ticks(branch);
    enum flag_cover kind = (enum flag_cover)cover->shape.cover;
    if (kind == COVER_NONE || map_find(&b->options->careful, cover->pc) ||
        (!ticks && (!counts_steps(b) || kind == COVER_BUT_CARRY)))
        return false;

    if (kind == COVER_REPEATABLE && !b->options->replay)
        build_copy(b, b->hot, cover); // any fault comes here, while the flags are the guest's
    b->steps++;
    if (ticks) {
        emit_memory(b->hot, OP_GROUP_FF, true, FF_DECREMENT, counter_of(b, branch));
        aim(emit_jump(b->hot, CONDITION_ZERO), b->cold->address);
        build_copy(b, b->cold, cover);
        struct emitter link = build_exit(b, b->cold, branch, EXIT_TICK_TAKEN, 0);
        build_copy(b, b->hot, cover);
        cache_resume_at(link, b->hot->address);
        restart_steps(b);
    } else {
        emit_memory(b->hot, OP_GROUP_ADD, false, 0, HOT_FIELD(b->cache, steps));
        emit_number(b->hot, b->steps + 1, 4);
        b->steps = 0;
        build_copy(b, b->hot, cover);
    }
    build_direct_jump(b, branch);
    return true;
}
