#include "kernel/a64_code.h"

enum {
    FP = 29,
    SP = 31,
    LONGEST_FUNCTION = 1 << 16,
    TAIL_DEPTH = 4,
    MOST_TAILS = 32,
    PROLOGUE_REACH = 32,
    EPILOGUE_REACH = 12,
};

void a64_code_deinit(struct a64_code *code)
{
    map_deinit(&code->bodies);
    map_deinit(&code->loops);
    arena_deinit(&code->arena);
}

uint64_t a64_code_address(const struct kernel *kernel, uint64_t signed_address)
{
    return signed_address >> 55 & 1 ? signed_address | UINT64_MAX << kernel->boot.mmu.address_bits
                                    : signed_address;
}

static int64_t signed_bits(uint32_t word, unsigned low, unsigned count)
{
    return (int64_t)((uint64_t)word << (64 - low - count)) >> (64 - count);
}

struct a64_step a64_decode(uint32_t word, uint64_t address)
{
    if ((word & 0x7c000000) == 0x14000000) // b, bl
        return (struct a64_step){word >> 31 ? A64_CALL : A64_JUMP,
                                 address + (uint64_t)signed_bits(word, 0, 26) * 4};
    if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) // b.cond, cbz
        return (struct a64_step){A64_JUMP_IF, address + (uint64_t)signed_bits(word, 5, 19) * 4};
    if ((word & 0x7e000000) == 0x36000000) // tbz
        return (struct a64_step){A64_JUMP_IF, address + (uint64_t)signed_bits(word, 5, 14) * 4};
    if ((word & 0xfe1f0000) == 0xd61f0000) { // br, blr, ret, eret, and their signed forms
        unsigned kind = word >> 21 & 7;
        return (struct a64_step){!kind       ? A64_JUMP_INDIRECT
                                 : kind == 1 ? A64_CALL_INDIRECT
                                             : A64_RETURN,
                                 0};
    }
    if ((word & 0xffe0001f) == 0xd4200000 || word >> 16 == 0) // brk, udf
        return (struct a64_step){A64_TRAP, 0};
    return (struct a64_step){(word & 0xfe407fff) == 0xa8007bfd ? A64_STORE_RECORD : A64_OTHER, 0};
}

bool a64_goes_on(enum a64_op op)
{
    return op != A64_JUMP && op != A64_JUMP_INDIRECT && op != A64_RETURN && op != A64_TRAP;
}

bool a64_loads_record(uint32_t word)
{
    return (word & 0xfe407fff) == 0xa8407bfd; // ldp x29, x30
}

static uint32_t word_at(struct a64_code *code, uint64_t address)
{
    return (uint32_t)kernel_number(code->kernel, address, 4);
}

// The start-up code is gone once the kernel has booted, but its frames stay on the first stack.
static bool is_freed(struct a64_code *code, uint64_t address)
{
    struct kernel *kernel = code->kernel;
    uint64_t physical;
    return names_text_at(kernel, address) == &kernel->texts.items[TEXT_START_UP] &&
           !mmu_translate(&kernel->boot.mmu, &kernel->ram, address, &physical);
}

// A PLT entry is: adrp x16; add x16, x16; br x16.
static uint64_t through_plt(struct a64_code *code, uint64_t address)
{
    uint32_t page = word_at(code, address), add = word_at(code, address + 4);
    if ((page & 0x9f00001f) != 0x90000010 || (add & 0xffc003ff) != 0x91000210 ||
        word_at(code, address + 8) != 0xd61f0200)
        return address;
    uint64_t pages = (uint64_t)signed_bits(page, 5, 19) * 4 + (page >> 29 & 3);
    return ALIGN_DOWN(address, 4096) + pages * 4096 + (add >> 10 & 0xfff);
}

struct a64_step a64_call_before(struct a64_code *code, uint64_t return_address)
{
    if (return_address % 4 || !names_text_at(code->kernel, return_address - 4))
        return (struct a64_step){0};
    if (is_freed(code, return_address - 4))
        return (struct a64_step){A64_CALL_INDIRECT, 0};
    struct a64_step step = a64_decode(word_at(code, return_address - 4), return_address - 4);
    if (step.op == A64_CALL)
        step.target = through_plt(code, step.target);
    return step.op == A64_CALL || step.op == A64_CALL_INDIRECT ? step : (struct a64_step){0};
}

static uint32_t immediate(uint32_t word)
{
    return (word >> 10 & 0xfff) << (word >> 22 & 1 ? 12 : 0);
}

// How far the instruction lowers the stack pointer by a constant.
static uint32_t lowering(uint32_t word)
{
    if ((word & 0xff8003ff) == 0xd10003ff) // sub sp, sp, #n
        return immediate(word);
    if ((word & 0xffe003e0) == 0xa9a003e0) // stp x, x, [sp, #-n]!
        return (uint32_t)(-signed_bits(word, 15, 7) * 8);
    if ((word & 0xfff00fe0) == 0xf8100fe0) // str x, [sp, #-n]!
        return (uint32_t)-signed_bits(word, 12, 9);
    return 0;
}

static bool sets_sp_from_register(uint32_t word)
{
    bool by_register = (word & 0xbfe0001f) == (0x8b200000 | SP); // add or sub sp, x, x
    bool by_immediate = (word & 0xbf80001f) == (0x91000000 | SP) && (word >> 5 & 31) != SP;
    return by_register || by_immediate || (word & 0xff80001f) == (0x92000000 | SP); // and
}

// The words that a store of callee-saved registers fills, counted from the stack pointer.
static uint64_t saved_by(uint32_t word, int64_t *first)
{
    if ((word & 31) < 19 || (word & 31) > 28)
        return 0;
    *first = (word & 0xffc003e0) == 0xa90003e0 ? signed_bits(word, 15, 7) : word >> 10 & 0xfff;
    return (word & 0xffc003e0) == 0xa90003e0 ? 3 : (word & 0xffc003e0) == 0xf90003e0;
}

// The prologue need not be at the start: a quick way out may come first.
static void read_frame(struct a64_body *body)
{
    size_t at = 0;
    uint32_t lowered = 0, written = 0;
    for (; at < body->count && (body->words[at] & 0xff8003ff) != (0x910003e0 | FP); at++) {
        enum a64_op op = a64_decode(body->words[at], 0).op;
        lowered = op == A64_RETURN ? 0 : lowered + lowering(body->words[at]);
    }
    if (at == body->count)
        return;
    body->has_record = true;
    body->below = immediate(body->words[at]); // add x29, sp, #n
    body->above = lowered - body->below;
    for (size_t i = 0; i < body->count; i++)
        body->varies |= sets_sp_from_register(body->words[i]);
    for (; at < body->count && a64_decode(body->words[at], 0).op == A64_OTHER; at++) {
        int64_t first = 0;
        uint32_t word = body->words[at];
        uint64_t words = saved_by(word, &first);
        first -= body->below / 8;
        for (unsigned i = 0; words >> i & 1; i++) {
            unsigned number = word >> i * 10 & 31;
            if (number - A64_FIRST_KEPT < A64_KEPT_COUNT && !(written >> number & 1))
                body->kept_at[number - A64_FIRST_KEPT] = (int32_t)((first + i) * 8);
        }
        written |= a64_cpu_writes(word);
        body->saved |= first >= 0 && first < 62 ? words << first : 0;
        body->below += lowering(word);
    }
}

// A jump with no epilogue before it is a switch statement's.
static bool is_within_frame(const struct a64_body *body, size_t index)
{
    for (size_t i = index - MIN(index, (size_t)EPILOGUE_REACH); i < index; i++)
        if (a64_loads_record(body->words[i]))
            return false;
    return body->has_record;
}

// The stack protector's prologue loads the task's canary: mrs x, sp_el0; ldr x, [x, #offset].
static bool loads_canary(struct a64_code *code, const struct a64_body *body)
{
    struct field canary = types_field(code->kernel->types, "task_struct", "stack_canary");
    uint32_t task = SP;
    for (size_t i = 0; canary.known && i < MIN(body->count, (size_t)PROLOGUE_REACH); i++) {
        if ((body->words[i] & ~31u) == 0xd5384100)
            task = body->words[i] & 31;
        if (task != SP &&
            (body->words[i] & ~31u) == (0xf9400000 | canary.offset / 8 << 10 | task << 5))
            return true;
    }
    return false;
}

static void read_tails(struct a64_code *code, struct a64_body *body)
{
    DEFER(vec_deinit) u64_vec tails = {0};
    const struct function *function = &body->function;
    for (size_t i = 0; i < body->count; i++) {
        struct a64_step step = a64_decode(body->words[i], function->start + i * 4);
        body->has_indirect_tail |= step.op == A64_JUMP_INDIRECT && !is_within_frame(body, i);
        if ((step.op == A64_JUMP || step.op == A64_JUMP_IF) && tails.count < MOST_TAILS &&
            (step.target < function->start || step.target >= function->end))
            vec_push(&tails, through_plt(code, step.target));
    }
    // Assembly may run on into the next symbol.
    if (body->count && !body->has_record &&
        a64_decode(body->words[body->count - 1], 0).op == A64_OTHER &&
        body->words[body->count - 1] != 0xd503201f) // nop
        vec_push(&tails, function->end);
    body->tail_count = tails.count;
    body->tails = tails.count ? arena_copy(&code->arena, tails.items, tails.count * 8) : NULL;
}

const struct a64_body *a64_body_at(struct a64_code *code, uint64_t address)
{
    struct function function;
    if (!names_function_at(code->kernel, address, &function))
        return NULL;
    struct a64_body *body = map_get(&code->bodies, function.start);
    if (body)
        return body;
    body = ARENA_NEW(&code->arena, struct a64_body);
    map_slot(&code->bodies, function.start)->pointer = body;
    body->function = function;
    if (!*function.name || is_freed(code, address)) { // anything is possible
        body->varies = body->has_indirect_tail = true;
        return body;
    }
    size_t size = MIN(function.end - function.start, (uint64_t)LONGEST_FUNCTION);
    uint32_t *words = arena_alloc(&code->arena, size / 4 + 1, 4);
    body->count = kernel_read_some(code->kernel, function.start, words, size) / 4;
    for (size_t i = 0; i < body->count; i++)
        words[i] = le32toh(words[i]);
    body->words = words;
    read_frame(body);
    body->has_canary = loads_canary(code, body);
    read_tails(code, body);
    return body;
}

uint64_t a64_after_prologue(const struct a64_body *body)
{
    size_t at = 0;
    while (at < body->count && a64_decode(body->words[at], 0).op != A64_STORE_RECORD)
        at++;
    return body->function.start + (at + 1) * 4;
}

static bool any_within(struct a64_code *code, uint64_t target, int depth,
                       bool (*visit)(const struct a64_body *body, void *context), void *context,
                       bool *unsure)
{
    const struct a64_body *body = a64_body_at(code, target);
    *unsure |= !body || body->has_indirect_tail;
    if (!body || visit(body, context))
        return body != NULL;
    for (size_t i = 0; depth < TAIL_DEPTH && i < body->tail_count; i++)
        if (any_within(code, body->tails[i], depth + 1, visit, context, unsure))
            return true;
    return false;
}

bool a64_any_reached(struct a64_code *code, uint64_t target,
                     bool (*visit)(const struct a64_body *body, void *context), void *context,
                     bool *unsure)
{
    *unsure = false;
    if (!any_within(code, target, 0, visit, context, unsure))
        return *unsure;
    *unsure = false;
    return true;
}

static bool holds(const struct a64_body *body, void *address)
{
    return *(uint64_t *)address - body->function.start < body->function.end - body->function.start;
}

bool a64_call_leads_to(struct a64_code *code, struct a64_step call, uint64_t address)
{
    bool unsure;
    return call.op == A64_CALL_INDIRECT ||
           (call.op == A64_CALL && a64_any_reached(code, call.target, holds, &address, &unsure));
}
