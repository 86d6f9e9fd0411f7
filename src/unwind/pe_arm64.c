// Steps through ARM64 code by a PE image's unwind tables; see Microsoft's "ARM64 exception
// handling". Both forms of entry become a list of actions, each of which undoes one instruction.
#include "format/minidump.h"
#include "symbols/pe_module.h"
#include "unwind/saved.h"

enum {
    NONE = 0xff, // a register that is not tracked, or no second one
    MOST_ACTIONS = 256,
    MOST_EPILOGUES = 4096,
    CONTEXT_SIZE = 272, // as far as the pc
};

enum action_kind {
    RESTORE,      // registers from sp + offset; then sp moves up by `release`
    RESTORE_NEXT, // the pair after the next action's
    SP_FROM_FP,   // sp = fp - offset
    MACHINE_FRAME,
    CONTEXT,
};

struct action {
    enum action_kind kind;
    unsigned first, second;
    uint32_t offset, release;
};

struct actions {
    struct action items[MOST_ACTIONS];
    size_t count;
    size_t own_count; // the rest belong to the part of the function that this one continues
};

static struct action restore(unsigned first, unsigned second, uint32_t offset, uint32_t release)
{
    return (struct action){RESTORE, first, second, offset, release};
}

static struct action release(uint32_t size)
{
    return restore(NONE, NONE, 0, size);
}

static struct action decode_two_bytes(unsigned code)
{
    unsigned reg = 19 + (code >> 6 & 15), offset = (code & 63) * 8, small = (code & 31) * 8 + 8;
    if (code < 0xc800)
        return release((code & 0x7ff) * 16);
    if (code < 0xcc00)
        return restore(reg, reg + 1, offset, 0);
    if (code < 0xd000)
        return restore(reg, reg + 1, 0, offset + 8);
    if (code < 0xd400)
        return restore(reg, NONE, offset, 0);
    if (code < 0xd600)
        return restore(19 + (code >> 5 & 15), NONE, 0, small);
    if (code < 0xd800)
        return restore(19 + 2 * (code >> 6 & 7), A64_LR, offset, 0);
    // Floating-point registers, of which only the effect on sp matters.
    return release(code >= 0xde00 ? small : code >= 0xda00 && code < 0xdc00 ? offset + 8 : 0);
}

static struct action decode_any_register(struct cursor *c)
{
    unsigned which = cursor_u8(c), where = cursor_u8(c), bank = where >> 6;
    bool is_pair = which & 0x40, moves_sp = which & 0x20;
    unsigned first = bank ? NONE : which & 31, second = is_pair && !bank ? first + 1 : NONE;
    uint32_t offset = (where & 63) * (is_pair || moves_sp || bank == 2 ? 16 : 8);
    c->failed |= bank == 3;
    return moves_sp ? restore(first, second, 0, offset + 16) : restore(first, second, offset, 0);
}

static struct action decode(struct cursor *c, unsigned code)
{
    if (code < 0x20)
        return release(code * 16);
    if (code < 0x40)
        return restore(19, 20, 0, (code & 31) * 8);
    if (code < 0x80)
        return restore(A64_FP, A64_LR, (code & 63) * 8, 0);
    if (code < 0xc0)
        return restore(A64_FP, A64_LR, 0, (code & 63) * 8 + 8);
    if (code < 0xdf)
        return decode_two_bytes(code << 8 | cursor_u8(c));
    switch (code) {
    case 0xe0:
        return release(__builtin_bswap32((uint32_t)cursor_uint(c, 3) << 8) * 16);
    case 0xe1:
    case 0xe2:
        return (struct action){SP_FROM_FP, .offset = code == 0xe2 ? cursor_u8(c) * 8 : 0};
    case 0xe6:
        return (struct action){.kind = RESTORE_NEXT};
    case 0xe7:
        return decode_any_register(c);
    case 0xe9:
    case 0xea:
        return (struct action){.kind = code == 0xe9 ? MACHINE_FRAME : CONTEXT};
    default: // nop, a flag for the system's own unwinder, and the signing of lr
        c->failed |= code != 0xe3 && code != 0xec && code != 0xfc;
        return release(0);
    }
}

static bool decode_all(struct cursor c, size_t index, struct actions *out)
{
    enum {
        END = 0xe4,
        END_CHAINED = 0xe5
    };
    out->count = 0;
    out->own_count = MOST_ACTIONS;
    for (cursor_seek(&c, index); cursor_left(&c) && out->count < MOST_ACTIONS;) {
        unsigned code = cursor_u8(&c);
        if (code == END || code == END_CHAINED)
            out->own_count = MIN(out->own_count, out->count);
        if (code == END)
            return true;
        if (code != END_CHAINED)
            out->items[out->count++] = decode(&c, code);
    }
    out->own_count = MIN(out->own_count, out->count);
    return !c.failed && out->count < MOST_ACTIONS;
}

// How many of a prologue's actions to skip, `done` instructions into it.
static size_t not_yet_done(const struct actions *prologue, uint32_t done)
{
    size_t instructions = 0;
    for (size_t i = 0; i < prologue->own_count; i++)
        instructions += prologue->items[i].kind < MACHINE_FRAME;
    return done < instructions ? instructions - done : 0;
}

// `at` and `length` count instructions.
static bool plan_from_record(const struct pe_image *image, uint32_t rva, uint32_t at,
                             uint32_t length, struct actions *out, size_t *skip)
{
    uint8_t word[4], space[4 * UINT8_MAX];
    struct cursor c = pe_read(image, rva, word, 4);
    uint32_t header = cursor_le32(&c), epilogues = header >> 22 & 31, code_words = header >> 27;
    if (!epilogues && !code_words) {
        c = pe_read(image, rva += 4, word, 4);
        epilogues = cursor_le16(&c);
        code_words = cursor_u8(&c);
    }
    bool is_single = header >> 21 & 1; // at the very end; `epilogues` is the index of its codes
    uint32_t scopes = is_single ? 0 : epilogues;
    struct cursor codes = pe_read(image, rva + 4 + 4 * scopes, space, 4 * code_words);
    if (c.failed || header >> 18 & 3 || scopes > MOST_EPILOGUES)
        return false;
    if (is_single && decode_all(codes, epilogues, out) && length - at <= out->own_count + 1) {
        *skip = out->own_count + 1 - (length - at);
        return true;
    }
    for (uint32_t i = 0; i < scopes; i++) {
        c = pe_read(image, rva + 4 + 4 * i, word, 4);
        uint32_t scope = cursor_le32(&c);
        *skip = at - (scope & 0x3ffff);
        if (*skip < MOST_ACTIONS && decode_all(codes, scope >> 22, out) && *skip <= out->own_count)
            return true;
    }
    bool decoded = decode_all(codes, 0, out);
    *skip = not_yet_done(out, at);
    return decoded;
}

static void prepend(struct actions *actions, struct action action)
{
    memmove(actions->items + 1, actions->items, actions->count * sizeof action);
    actions->items[0] = action;
    actions->own_count = ++actions->count;
}

// The first store also makes room for all of them.
static void add_store(struct actions *out, unsigned first, unsigned second, uint32_t offset,
                      uint32_t *room)
{
    prepend(out, restore(first, second, offset, *room));
    *room = 0;
}

// Spells out the standard prologue that a packed entry stands for, or its epilogue.
static void expand_packed(uint32_t entry, bool is_epilogue, struct actions *out)
{
    unsigned floats = entry >> 13 & 7, integers = entry >> 16 & 15, chain = entry >> 21 & 3;
    bool homes = entry >> 20 & 1, saves_lr = chain == 1;
    floats += floats > 0;
    uint32_t room = (uint32_t)ALIGN_UP(8 * (integers + saves_lr + floats + 8 * homes), 16);
    uint32_t locals = (entry >> 23) * 16 - room;
    out->count = out->own_count = 0;
    if (chain == 2) // pacibsp
        prepend(out, release(0));
    if (integers == 1 && saves_lr) // that pair cannot be stored with a move of sp
        add_store(out, NONE, NONE, 0, &room);
    for (unsigned i = 0; i < integers + saves_lr; i += 2) {
        unsigned last = i + 1 == integers && saves_lr ? A64_LR : NONE;
        add_store(out, i < integers ? 19 + i : A64_LR, i + 1 < integers ? 20 + i : last, 8 * i,
                  &room);
    }
    for (unsigned i = 0; i < floats; i += 2)
        add_store(out, NONE, NONE, 0, &room);
    for (unsigned i = 0; homes && i < 4 && (!is_epilogue || room); i++)
        add_store(out, NONE, NONE, 0, &room);
    if (locals > 4080)
        prepend(out, release(4080));
    if (chain >= 2 ? locals > 512 : locals > 0)
        prepend(out, release(locals > 4080 ? locals - 4080 : locals));
    if (chain >= 2)
        prepend(out, restore(A64_FP, A64_LR, 0, locals > 512 ? 0 : locals));
    if (chain >= 2 && !is_epilogue)
        prepend(out, (struct action){.kind = SP_FROM_FP});
}

static void plan_from_packed(uint32_t entry, uint32_t at, uint32_t length, struct actions *out,
                             size_t *skip)
{
    bool is_fragment = (entry & 3) == 2; // with neither prologue nor epilogue
    expand_packed(entry, true, out);
    if (!is_fragment && length - at <= out->count + 1) {
        *skip = out->count + 1 - (length - at);
        return;
    }
    expand_packed(entry, false, out);
    *skip = is_fragment ? 0 : not_yet_done(out, at);
}

static void restore_pairs(struct target *target, const struct action *action, unsigned more_pairs,
                          struct registers *registers)
{
    uint64_t address = registers->value[A64_SP] + action->offset;
    for (unsigned pair = 0; pair <= more_pairs; pair++, address += 16) {
        unsigned last = pair ? 28 : A64_LR; // after x28 come the floating-point registers
        if (action->first + 2 * pair <= last)
            saved_restore(target, registers, action->first + 2 * pair, address);
        if (action->second + 2 * pair <= last)
            saved_restore(target, registers, action->second + 2 * pair, address + 8);
    }
    registers->value[A64_SP] += action->release;
}

// What an exception interrupted.
static enum step_result resume(struct target *target, enum action_kind kind,
                               struct walk_frame *frame)
{
    uint64_t sp = frame->registers.value[A64_SP];
    uint8_t context[CONTEXT_SIZE];
    size_t size = target_read_some(target, sp, context, sizeof context);
    frame->interrupted = true;
    if (kind == CONTEXT)
        return minidump_context(cursor_over(context, size), CPU_AARCH64, &frame->registers)
                   ? STEP_CALLER
                   : STEP_NO_MEMORY;
    saved_restore(target, &frame->registers, A64_PC, sp + 8);
    saved_restore(target, &frame->registers, A64_SP, sp);
    return size < 16 ? STEP_NO_MEMORY : STEP_CALLER;
}

static enum step_result carry_out(struct target *target, const struct actions *actions, size_t skip,
                                  bool sp_is_bound, struct walk_frame *frame)
{
    struct registers *registers = &frame->registers;
    unsigned more_pairs = 0;
    bool read_lr = false;
    for (size_t i = skip; i < actions->count; i++) {
        const struct action *action = &actions->items[i];
        if (action->kind == SP_FROM_FP) {
            if (!registers_known(registers, A64_FP))
                return STEP_UNKNOWN;
            registers->value[A64_SP] = registers->value[A64_FP] - action->offset;
            sp_is_bound = false;
        } else if (action->kind == RESTORE_NEXT) {
            more_pairs++;
        } else if (sp_is_bound && (action->kind != RESTORE || action->first != NONE)) {
            return STEP_UNKNOWN;
        } else if (action->kind == RESTORE) {
            restore_pairs(target, action, more_pairs, registers);
            read_lr |= action->first == A64_LR || action->second == A64_LR;
            more_pairs = 0;
        } else {
            return resume(target, action->kind, frame);
        }
    }
    if (!registers_known(registers, A64_LR))
        return read_lr ? STEP_NO_MEMORY : STEP_UNKNOWN;
    registers->known &= saved_mask(target) | (uint64_t)1 << A64_SP;
    registers_set(registers, A64_PC, registers->value[A64_LR]);
    return STEP_CALLER;
}

static enum step_result step(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller)
{
    const struct pe_image *image = pe_module_image(state, module);
    if (!image || image->machine != PE_MACHINE_ARM64)
        return STEP_UNKNOWN;
    struct pe_function function;
    uint32_t rva = (uint32_t)(address - module->start);
    enum pe_lookup lookup = pe_find_function(image, rva, &function);
    if (lookup == PE_UNREADABLE || (lookup == PE_ABSENT && !callee->interrupted))
        return STEP_UNKNOWN;
    struct actions actions;
    actions.count = 0; // a function without an entry has no frame
    size_t skip = 0;
    uint32_t at = (rva - function.start) / 4, length = (function.end - function.start) / 4;
    if (lookup == PE_FOUND && function.unwind & 3)
        plan_from_packed(function.unwind, at, length, &actions, &skip);
    else if (lookup == PE_FOUND &&
             !plan_from_record(image, function.unwind, at, length, &actions, &skip))
        return STEP_UNKNOWN;
    caller->registers = callee->registers;
    return carry_out(symbols_target(state), &actions, skip, callee->sp_is_bound, caller);
}

static void *create(struct symbols *symbols)
{
    return symbols_target(symbols)->cpu == CPU_AARCH64 ? symbols : NULL;
}

static const struct table_stepper arm64_stepper = {MODULE_PE, create, NULL, step};
REGISTER(table_steppers, arm64_stepper);
