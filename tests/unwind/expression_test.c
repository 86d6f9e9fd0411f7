#include <dwarf.h>

#include "support/unit.h"
#include "unwind/expression.h"

#define EVALUATE(out, ...)                                                                         \
    evaluate((Dwarf_Op[]){__VA_ARGS__}, COUNT_OF(((Dwarf_Op[]){__VA_ARGS__})), out)

static bool evaluate(const Dwarf_Op *ops, size_t count, uint64_t *out)
{
    struct registers registers = {0};
    registers_set(&registers, X64_RSP, 0x1000);
    registers_set(&registers, X64_RIP, 0x40102b);
    struct expression_context context = {.registers = &registers};
    return expression_evaluate((struct expression){ops, count}, &context, out);
}

TEST(computes)
{
    uint64_t value;
    // The CFA of a PLT entry, after its push.
    assert_true(EVALUATE(&value, {DW_OP_breg7, 8}, {DW_OP_breg16}, {DW_OP_lit15}, {DW_OP_and},
                         {DW_OP_lit11}, {DW_OP_ge}, {DW_OP_lit3}, {DW_OP_shl}, {DW_OP_plus}));
    assert_int_equal(value, 0x1010);
    assert_true(
        EVALUATE(&value, {DW_OP_lit1}, {DW_OP_lit9}, {DW_OP_lit4}, {DW_OP_rot}, {DW_OP_minus}));
    assert_int_equal(value, -8);
    assert_true(EVALUATE(&value, {DW_OP_lit7}, {DW_OP_lit1, .offset = 1},
                         {DW_OP_bra, 1, .offset = 2}, {DW_OP_neg, .offset = 5},
                         {DW_OP_nop, .offset = 6}));
    assert_int_equal(value, 7);
}

TEST(refuses)
{
    uint64_t value;
    assert_false(EVALUATE(&value, {DW_OP_breg6}));
    assert_false(EVALUATE(&value, {DW_OP_lit1}, {DW_OP_plus}));
    assert_false(EVALUATE(&value, {DW_OP_lit1}, {DW_OP_lit0}, {DW_OP_div}));
    assert_false(EVALUATE(&value, {DW_OP_skip, -3}));
}

UNIT_TESTS(unwind_expression, cmocka_unit_test(computes), cmocka_unit_test(refuses));
