#include "unwind/expression.h"

#include <dwarf.h>

enum {
    STACK_DEPTH = 32,
    MOST_STEPS = 1000, // branches can loop
};

// Failure sticks, as in a cursor.
struct machine {
    const struct expression_context *context;
    uint64_t stack[STACK_DEPTH];
    size_t depth;
    bool failed;
};

static void push(struct machine *m, uint64_t value)
{
    if (m->depth < STACK_DEPTH)
        m->stack[m->depth++] = value;
    else
        m->failed = true;
}

static uint64_t peek(struct machine *m, uint64_t below_top)
{
    m->failed |= below_top >= m->depth;
    return m->failed ? 0 : m->stack[m->depth - 1 - below_top];
}

static uint64_t pop(struct machine *m)
{
    uint64_t value = peek(m, 0);
    m->depth -= !m->failed;
    return value;
}

static void push_register(struct machine *m, uint64_t number, uint64_t offset)
{
    if (number < REGISTER_LIMIT && registers_known(m->context->registers, (unsigned)number))
        push(m, m->context->registers->value[number] + offset);
    else
        m->failed = true;
}

static void dereference(struct machine *m, uint64_t size)
{
    uint64_t value = 0;
    m->failed |= size > sizeof value || !target_read(m->context->target, pop(m), &value, size);
    push(m, value);
}

// Moves the top entry down by `places`.
static void sink(struct machine *m, size_t places)
{
    peek(m, places);
    for (size_t i = 1; i <= places && !m->failed; i++) {
        uint64_t upper = m->stack[m->depth - i];
        m->stack[m->depth - i] = m->stack[m->depth - i - 1];
        m->stack[m->depth - i - 1] = upper;
    }
}

static uint64_t combine(struct machine *m, uint8_t atom, uint64_t a, uint64_t b)
{
    int64_t signed_a = (int64_t)a, signed_b = (int64_t)b;
    switch (atom) {
    case DW_OP_plus:
        return a + b;
    case DW_OP_minus:
        return a - b;
    case DW_OP_mul:
        return a * b;
    case DW_OP_and:
        return a & b;
    case DW_OP_or:
        return a | b;
    case DW_OP_xor:
        return a ^ b;
    case DW_OP_shl:
        return b < 64 ? a << b : 0;
    case DW_OP_shr:
        return b < 64 ? a >> b : 0;
    case DW_OP_shra:
        return signed_a >> MIN(b, 63);
    case DW_OP_eq:
        return a == b;
    case DW_OP_ne:
        return a != b;
    case DW_OP_lt:
        return signed_a < signed_b;
    case DW_OP_le:
        return signed_a <= signed_b;
    case DW_OP_gt:
        return signed_a > signed_b;
    case DW_OP_ge:
        return signed_a >= signed_b;
    case DW_OP_div:
        if (b)
            return signed_b == -1 ? -a : (uint64_t)(signed_a / signed_b);
        break;
    case DW_OP_mod:
        if (b)
            return a % b;
        break;
    }
    m->failed = true;
    return 0;
}

static void execute(struct machine *m, const Dwarf_Op *op)
{
    uint64_t top;
    switch (op->atom) {
    case DW_OP_lit0 ... DW_OP_lit31:
        push(m, op->atom - DW_OP_lit0);
        break;
    case DW_OP_const1u ... DW_OP_consts:
        push(m, op->number);
        break;
    case DW_OP_addr:
        push(m, op->number + m->context->bias);
        break;
    case DW_OP_breg0 ... DW_OP_breg31:
        push_register(m, op->atom - DW_OP_breg0, op->number);
        break;
    case DW_OP_bregx:
        push_register(m, op->number, op->number2);
        break;
    case DW_OP_reg0 ... DW_OP_reg31:
        push_register(m, op->atom - DW_OP_reg0, 0);
        break;
    case DW_OP_regx:
        push_register(m, op->number, 0);
        break;
    case DW_OP_call_frame_cfa:
        push(m, m->context->cfa);
        break;
    case DW_OP_deref:
        dereference(m, cpu_info(m->context->target->cpu)->pointer_size);
        break;
    case DW_OP_deref_size:
        dereference(m, op->number);
        break;
    case DW_OP_dup:
        push(m, peek(m, 0));
        break;
    case DW_OP_over:
        push(m, peek(m, 1));
        break;
    case DW_OP_pick:
        push(m, peek(m, op->number));
        break;
    case DW_OP_drop:
        pop(m);
        break;
    case DW_OP_swap:
        sink(m, 1);
        break;
    case DW_OP_rot:
        sink(m, 2);
        break;
    case DW_OP_plus_uconst:
        push(m, pop(m) + op->number);
        break;
    case DW_OP_neg:
        push(m, -pop(m));
        break;
    case DW_OP_not:
        push(m, ~pop(m));
        break;
    case DW_OP_abs:
        top = pop(m);
        push(m, (int64_t)top < 0 ? -top : top);
        break;
    case DW_OP_nop:
    case DW_OP_stack_value:
        break;
    default:
        top = pop(m);
        push(m, combine(m, op->atom, pop(m), top));
    }
}

// A branch counts bytes from its own end. One that passes every operation ends the expression.
static size_t branch_destination(struct expression expression, const Dwarf_Op *branch)
{
    uint64_t offset = branch->offset + 3 + (int16_t)branch->number;
    size_t index = 0;
    while (index < expression.count && (expression.ops[index].offset != offset ||
                                        expression.ops[index].atom == DW_OP_call_frame_cfa))
        index++;
    return index;
}

bool expression_evaluate(struct expression expression, const struct expression_context *context,
                         uint64_t *out)
{
    struct machine m = {.context = context};
    for (size_t next = 0, steps = 0; next < expression.count && !m.failed; steps++) {
        const Dwarf_Op *op = &expression.ops[next++];
        if (op->atom != DW_OP_skip && op->atom != DW_OP_bra)
            execute(&m, op);
        else if (op->atom == DW_OP_skip || pop(&m))
            next = branch_destination(expression, op);
        m.failed |= steps > MOST_STEPS;
    }
    *out = pop(&m);
    return !m.failed;
}
