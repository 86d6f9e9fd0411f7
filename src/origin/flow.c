#include "origin/flow.h"

#include <string.h>

#include "base/strings.h"
#include "origin/shuffle.h"

enum {
    NEAR_POINTER = 1 << 20, // an offset that can be meant
};

// The inputs that are data: not flags, masks, counts or the pointers of pushes and strings.
struct inputs {
    struct location items[ZYDIS_MAX_OPERAND_COUNT];
    unsigned count;
};

static bool is_bookkeeping(const struct decoded *code, const ZydisDecodedOperand *operand)
{
    if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
        operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN)
        return false;
    unsigned number = register_location(operand->reg.value).number;
    return number == RSP || (decoded_is(code, ZYDIS_CATEGORY_STRINGOP) && number != RAX);
}

static bool overlap(struct location a, struct location b)
{
    return a.kind == b.kind && (a.kind == IN_MEMORY ? a.at - b.at < b.size : a.number == b.number);
}

// The destination's old value comes last.
static struct inputs inputs_of(const struct machine *machine, struct location to)
{
    const struct decoded *code = &machine->code;
    struct inputs inputs = {0};
    for (int own = 0; own < 2; own++) {
        for (unsigned i = 0; i < code->instruction.operand_count; i++) {
            const ZydisDecodedOperand *operand = &code->operands[i];
            struct location input = machine_operand(machine, operand);
            bool may_stay = operand->actions & ZYDIS_OPERAND_ACTION_CONDWRITE &&
                            operand->type == ZYDIS_OPERAND_TYPE_REGISTER;
            if (input.kind != NOWHERE && !is_bookkeeping(code, operand) &&
                (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ || may_stay) &&
                overlap(to, input) == own)
                inputs.items[inputs.count++] = input;
        }
    }
    return inputs;
}

static bool clears(const struct decoded *code)
{
    unsigned count = code->instruction.operand_count_visible;
    const ZydisDecodedOperand *last = &code->operands[count ? count - 1 : 0];
    switch (code->instruction.mnemonic) {
    case ZYDIS_MNEMONIC_XOR:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_PXOR:
    case ZYDIS_MNEMONIC_VPXOR:
    case ZYDIS_MNEMONIC_VPXORD:
    case ZYDIS_MNEMONIC_VPXORQ:
    case ZYDIS_MNEMONIC_XORPS:
    case ZYDIS_MNEMONIC_VXORPS:
    case ZYDIS_MNEMONIC_XORPD:
    case ZYDIS_MNEMONIC_VXORPD:
        return last->type == ZYDIS_OPERAND_TYPE_REGISTER && last[-1].type == last->type &&
               last[-1].reg.value == last->reg.value;
    case ZYDIS_MNEMONIC_VPTERNLOGD:
    case ZYDIS_MNEMONIC_VPTERNLOGQ:
        return (uint8_t)last->imm.value.u == UINT8_MAX;
    default:
        return false;
    }
}

// For cmov, whose opcode ends in the condition.
static bool condition_holds(const struct machine *machine)
{
    uint64_t flags = machine->cpu.flags;
    bool carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    bool overflow = flags >> 11 & 1, less = sign != overflow;
    const bool conditions[] = {overflow, carry,  zero, carry || zero,
                               sign,     parity, less, less || zero};
    unsigned code = machine->code.instruction.opcode & 0xf;
    return conditions[code / 2] != (code & 1);
}

// Part of an input, if it has the value's bytes. A narrow input is compared as far as it goes.
static bool holds(const struct machine *machine, struct location input, uint64_t offset,
                  unsigned size, uint64_t value, struct location *out)
{
    if (offset >= input.size)
        return false;
    size = (unsigned)MIN(size, input.size - offset);
    *out = (struct location){input.kind, input.number, input.at + offset, size};
    return machine_value(machine, *out) == (value & UINT64_MAX >> (64 - 8 * size));
}

// For what is left, the bytes are looked for.
static struct flow copy_flow(const struct machine *machine, const struct inputs *inputs,
                             uint64_t offset, unsigned size, uint64_t value)
{
    struct flow flow = {.kind = FLOW_COPIED};
    for (unsigned i = 0; i < inputs->count; i++)
        if (holds(machine, inputs->items[i], offset, size, value, &flow.from))
            return flow;
    for (unsigned i = 0; i < inputs->count; i++)
        for (uint64_t at = 0; at<inputs->items[i].size; at += size> 4 ? 4 : 1)
            if (holds(machine, inputs->items[i], at, size, value, &flow.from))
                return flow;
    flow = (struct flow){.kind = FLOW_COMPUTED, .from = inputs->items[0]};
    flow.from.size = MIN(flow.from.size, size);
    for (unsigned i = 0; i < inputs->count; i++) // a broadcast
        if (holds(machine, inputs->items[i], 0, 1, value, &flow.from))
            return flow;
    return flow;
}

static uint64_t magnitude(uint64_t value)
{
    return MIN(value, -value);
}

// `inputs` are in order of preference.
static struct flow sum_flow(const struct machine *machine, const struct inputs *inputs,
                            uint64_t result, enum pursuit pursuit)
{
    struct flow flow = {.kind = FLOW_COMPUTED, .from = inputs->items[0]};
    if (inputs->count < 2)
        return flow;
    struct location a = inputs->items[0], b = inputs->items[1];
    uint64_t first = machine_value(machine, a), second = machine_value(machine, b);
    bool takes_second = magnitude(second) > magnitude(first);
    bool first_points = machine_maps(machine, first), second_points = machine_maps(machine, second);
    if (pursuit != PURSUE_NUMBER && (first_points || second_points)) {
        takes_second = second_points &&
                       (!first_points || magnitude(result - second) < magnitude(result - first));
        uint64_t distance = magnitude(result - (takes_second ? second : first));
        flow.is_offset =
            pursuit == PURSUE_INDEX || (pursuit == PURSUE_BAD_POINTER && distance > NEAR_POINTER);
        takes_second ^= flow.is_offset;
    } else if (pursuit != PURSUE_NUMBER &&
               MAX(magnitude(first), magnitude(second)) < NEAR_POINTER) { // null, and an index
        takes_second = !second && first;
        flow.rival = takes_second ? a : b;
    }
    flow.from = takes_second ? b : a;
    return flow;
}

static struct location index_of(const struct machine *machine, const ZydisDecodedOperand *operand,
                                uint64_t touched)
{
    struct location index = register_location(operand->mem.index);
    if (index.kind != IN_VECTOR)
        return index;
    struct lanes lanes = machine_lanes(machine, operand);
    index.size = lanes.index_size;
    index.at = (uint64_t)index.size * lanes_find(&lanes, touched);
    return index;
}

struct flow machine_address_flow(const struct machine *machine, const ZydisDecodedOperand *operand,
                                 uint64_t touched, enum pursuit pursuit)
{
    struct location base = register_location(operand->mem.base);
    struct location index = index_of(machine, operand, touched);
    uint64_t address = machine_value(machine, base), offset = machine_value(machine, index);
    uint64_t sp = machine->cpu.gpr[RSP];
    bool is_fixed = base.kind == NOWHERE || base.number == RSP ||
                    (base.number == RBP && address - sp < NEAR_POINTER);
    bool is_scaled = operand->mem.scale > 1;
    if (index.kind == IN_VECTOR && !address && !is_scaled) // a vector of pointers
        return (struct flow){.kind = FLOW_COMPUTED, .from = index};
    if (index.kind == NOWHERE)
        return (struct flow){.kind = is_fixed ? FLOW_ADDRESS : FLOW_COMPUTED, .from = base};
    if (is_fixed && pursuit == PURSUE_POINTER)
        return (struct flow){.kind = FLOW_ADDRESS};
    uint64_t result = address + offset * operand->mem.scale;
    if (is_fixed || (is_scaled && pursuit == PURSUE_INDEX) ||
        (is_scaled && pursuit == PURSUE_BAD_POINTER && machine_maps(machine, address)))
        return (struct flow){.kind = FLOW_COMPUTED, .from = index, .is_offset = true};
    if (is_scaled && pursuit != PURSUE_NUMBER)
        return (struct flow){.kind = FLOW_COMPUTED, .from = base};
    return sum_flow(machine, &(struct inputs){{base, index}, 2}, result, pursuit);
}

static bool moves_bytes(const struct decoded *code, const struct inputs *inputs, struct location to)
{
    for (unsigned i = 0; i < inputs->count; i++)
        if (inputs->items[i].kind == IN_VECTOR)
            return true;
    return to.kind == IN_VECTOR || decoded_is(code, ZYDIS_CATEGORY_DATAXFER) ||
           decoded_is(code, ZYDIS_CATEGORY_PUSH) || decoded_is(code, ZYDIS_CATEGORY_POP) ||
           decoded_is(code, ZYDIS_CATEGORY_STRINGOP) || decoded_is(code, ZYDIS_CATEGORY_CMOV) ||
           code->instruction.mnemonic == ZYDIS_MNEMONIC_CDQE ||
           code->instruction.mnemonic == ZYDIS_MNEMONIC_LEAVE ||
           code->instruction.mnemonic == ZYDIS_MNEMONIC_CMPXCHG;
}

static bool is_named(const struct decoded *code, const char *const *starts)
{
    const char *name = ZydisMnemonicGetString(code->instruction.mnemonic);
    while (*starts && !string_starts(name + (*name == 'v'), *starts))
        starts++;
    return *starts;
}

#define IS_NAMED(code, ...) is_named(code, (const char *const[]){__VA_ARGS__, NULL})

static bool is_float_arithmetic(const struct decoded *code)
{
    return IS_NAMED(code, "cvt", "adds", "subs", "muls", "divs", "sqrts", "fm", "fnm");
}

// A conversion's input is its last operand. Otherwise it is the first that is read, since a
// compiler puts a constant last.
static struct flow float_flow(const struct machine *machine)
{
    const struct decoded *code = &machine->code;
    unsigned count = code->instruction.operand_count_visible;
    bool is_unary = decoded_is(code, ZYDIS_CATEGORY_CONVERT) ||
                    strstr(ZydisMnemonicGetString(code->instruction.mnemonic), "sqrt");
    const ZydisDecodedOperand *input = &code->operands[is_unary ? count - 1 : 0];
    while (input < &code->operands[count - 1] &&
           (!(input->actions & ZYDIS_OPERAND_ACTION_MASK_READ) ||
            machine_operand(machine, input).kind == NOWHERE))
        input++;
    struct location from = machine_operand(machine, input);
    from.size = MIN(from.size, input->size / 8U);
    return (struct flow){FLOW_COMPUTED, .from = from};
}

// Each lane of the result comes from the same lane of the inputs.
static bool works_by_lane(const struct decoded *code)
{
    return IS_NAMED(code, "padd", "psub", "pmul", "pmin", "pmax", "pabs", "psll", "psrl", "psra",
                    "prol", "pror", "pand", "por", "pxor", "pternlog", "andp", "andnp", "orp",
                    "xorp", "addp", "subp", "mulp", "divp", "minp", "maxp", "sqrtp", "fm", "fnm");
}

static struct flow lane_flow(const struct machine *machine, struct inputs inputs,
                             struct location to, uint64_t value, enum pursuit pursuit)
{
    const struct decoded *code = &machine->code;
    bool is_sum = IS_NAMED(code, "paddq", "psubq");
    if (code->instruction.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX && inputs.count > 2 &&
        !IS_NAMED(code, "pternlog", "fm", "fnm"))
        inputs.count--; // the old value, which only a mask keeps
    for (struct location *input = inputs.items; input < inputs.items + inputs.count; input++) {
        uint64_t offset = to.at % input->size;
        *input = (struct location){input->kind, input->number, input->at + offset,
                                   (unsigned)MIN(to.size, input->size - offset)};
    }
    bool selects = IS_NAMED(code, "pand", "andp", "andnp", "pmin", "pmax", "minp", "maxp");
    for (unsigned i = 0; selects && i < inputs.count; i++)
        if (machine_value(machine, inputs.items[i]) == value)
            return (struct flow){FLOW_COPIED, .from = inputs.items[i]};
    return sum_flow(machine, &inputs, value, is_sum ? pursuit : PURSUE_NUMBER);
}

static struct flow string_flow(struct location input, struct location to, uint64_t offset)
{
    if (input.kind == IN_MEMORY)
        return (struct flow){FLOW_COPIED, .from = {IN_MEMORY, 0, input.at + offset, to.size}};
    offset %= input.size;
    return (struct flow){FLOW_COPIED, .from = {IN_REGISTER, RAX, offset,
                                               (unsigned)MIN(to.size, input.size - offset)}};
}

struct flow machine_flow(const struct machine *machine, struct location to, uint64_t value,
                         enum pursuit pursuit)
{
    const struct decoded *code = &machine->code;
    ZydisMnemonic mnemonic = code->instruction.mnemonic;
    if (decoded_is(code, ZYDIS_CATEGORY_CALL))
        return (struct flow){.kind = FLOW_RETURN_ADDRESS};
    if (mnemonic == ZYDIS_MNEMONIC_SYSCALL || mnemonic == ZYDIS_MNEMONIC_CPUID ||
        decoded_is(code, ZYDIS_CATEGORY_SYSTEM) || decoded_is(code, ZYDIS_CATEGORY_RDRAND) ||
        decoded_is(code, ZYDIS_CATEGORY_RDSEED))
        return (struct flow){.kind = FLOW_FROM_OUTSIDE};
    if (mnemonic == ZYDIS_MNEMONIC_LEA)
        return machine_address_flow(machine, &code->operands[1], 0, pursuit);
    struct location from;
    if (shuffle_source(machine, to, &from))
        return (struct flow){from.kind == NOWHERE ? FLOW_CONSTANT : FLOW_COPIED, .from = from};
    struct inputs inputs = inputs_of(machine, to);
    if (!inputs.count || clears(code) || decoded_is(code, ZYDIS_CATEGORY_SETCC) ||
        (to.kind == IN_VECTOR && IS_NAMED(code, "pcmp", "cmp")))
        return (struct flow){.kind = FLOW_CONSTANT};
    if (decoded_is(code, ZYDIS_CATEGORY_CMOV) && !condition_holds(machine))
        return (struct flow){FLOW_COPIED, .from = to};
    if (inputs.items[0].kind == IN_REGISTER && inputs.items[0].number == RSP && inputs.count == 1)
        return (struct flow){.kind = FLOW_ADDRESS};

    uint64_t offset = to.at;
    const ZydisDecodedOperand *store =
        to.kind == IN_MEMORY ? machine_operand_at(machine, to.at, true) : NULL;
    if (to.kind == IN_MEMORY)
        offset = store ? to.at - machine_operand(machine, store).at : 0;
    if (store && decoded_is(code, ZYDIS_CATEGORY_STRINGOP))
        return string_flow(inputs.items[0], to, offset);
    if (is_float_arithmetic(code) && !offset && code->instruction.operand_count_visible > 1)
        return float_flow(machine);
    if (to.kind == IN_VECTOR && works_by_lane(code))
        return lane_flow(machine, inputs, to, value, pursuit);
    if (moves_bytes(code, &inputs, to))
        return copy_flow(machine, &inputs, offset, to.size, value);
    if (inputs.count == 2 && overlap(to, inputs.items[1])) { // the destination is the usual base
        struct location other = inputs.items[0];
        inputs.items[0] = inputs.items[1];
        inputs.items[1] = other;
    }
    if (mnemonic == ZYDIS_MNEMONIC_XOR && inputs.count == 2 && inputs.items[1].kind == IN_MEMORY)
        return (struct flow){FLOW_COMPUTED, .from = inputs.items[1]}; // the other is its key
    if (mnemonic == ZYDIS_MNEMONIC_SUB && pursuit == PURSUE_POINTER)
        inputs.count = 1; // a pointer that is subtracted is not the one that results
    bool is_sum = mnemonic == ZYDIS_MNEMONIC_ADD || mnemonic == ZYDIS_MNEMONIC_SUB;
    struct flow flow = sum_flow(machine, &inputs, value, is_sum ? pursuit : PURSUE_NUMBER);
    flow.from.size = MIN(flow.from.size, 8);
    return flow;
}
