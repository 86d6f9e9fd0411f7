// C's rules for operators, and constant folding.
#include "locks/d/checker.h"

static struct d_type promoted(struct d_type type)
{
    return type.kind == D_POINTER ? D_UINT64 : type.size < 4 ? D_INT : type;
}

// The usual arithmetic conversions.
static struct d_type common_type(struct d_type a, struct d_type b)
{
    a = promoted(a);
    b = promoted(b);
    if (a.size != b.size)
        return a.size > b.size ? a : b;
    return a.is_signed ? b : a;
}

static uint64_t divide(uint64_t a, uint64_t b, bool is_signed)
{
    if (!is_signed)
        return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t calculate(enum d_operator op, uint64_t a, uint64_t b, bool is_signed)
{
    int order = is_signed ? COMPARE((int64_t)a, (int64_t)b) : COMPARE(a, b);
    uint64_t quotient = b ? divide(a, b, is_signed) : 0;
    const uint64_t results[] = {
        [D_ADD] = a + b,
        [D_SUBTRACT] = a - b,
        [D_MULTIPLY] = a * b,
        [D_DIVIDE] = quotient,
        [D_REMAINDER] = a - quotient * b,
        [D_BIT_AND] = a & b,
        [D_BIT_OR] = a | b,
        [D_BIT_XOR] = a ^ b,
        [D_SHIFT_LEFT] = a << (b & 63),
        [D_SHIFT_RIGHT] = is_signed ? (uint64_t)((int64_t)a >> (b & 63)) : a >> (b & 63),
        [D_EQUAL] = order == 0,
        [D_UNEQUAL] = order != 0,
        [D_LESS] = order<0, [D_LESS_EQUAL] = order <= 0, [D_GREATER] = order> 0,
        [D_GREATER_EQUAL] = order >= 0,
        [D_AND] = a && b,
        [D_OR] = a || b,
        [D_XOR] = !a != !b,
    };
    return results[op];
}

static void fold(struct d_checker *checker, struct d_node *node)
{
    bool divides = node->op == D_DIVIDE || node->op == D_REMAINDER;
    if (divides && node->right->kind == D_NUMBER && !node->right->number)
        d_fail(checker->program, node->place, "division by zero");
    if (node->left->kind != D_NUMBER || node->right->kind != D_NUMBER)
        return;
    uint64_t value =
        calculate(node->op, node->left->number, node->right->number, node->op_type.is_signed);
    // Scripts write 5 * 1000 * 1000 * 1000 and mean it.
    if (node->type.is_signed && d_wrap(node->type, value) != value)
        node->type = D_INT64;
    node->kind = D_NUMBER;
    node->number = d_wrap(node->type, value);
}

// Applies `op` with the size of what the pointer points to.
static void scale(struct d_checker *checker, struct d_node *node, enum d_operator op,
                  struct d_type pointer)
{
    struct d_type target = *pointer.target;
    d_check_ok(checker, node->place, d_type_resolve(&checker->program->types, &target));
    d_node_wrap(checker, node, D_BINARY, D_INT64);
    node->op = op;
    node->op_type = D_INT64;
    node->right = d_node_number(checker->program, node->place, MAX(target.size, 1), D_INT64);
}

// Chooses the type that the operator works in, converts the right operand to it, and returns the
// type of the result. As in DTrace, an int keeps 64 bits until it is stored, cast or printed.
static struct d_type balance(struct d_checker *checker, struct d_node *node)
{
    struct d_type left = node->left->type, right = node->right->type;
    bool shifts = node->op == D_SHIFT_LEFT || node->op == D_SHIFT_RIGHT;
    bool moves = node->op == D_ADD || node->op == D_SUBTRACT;
    if (moves && left.kind == D_POINTER && right.kind == D_INTEGER)
        scale(checker, node->right, D_MULTIPLY, left);
    struct d_type result = shifts ? promoted(left) : common_type(left, right);
    node->op_type = result.is_signed ? D_INT64 : result;
    d_check_convert(checker, node->right, node->op_type);
    return result;
}

static void check_arithmetic(struct d_checker *checker, struct d_node *node)
{
    d_check_scalar(checker, node->left);
    d_check_scalar(checker, node->right);
    if (node->op == D_ADD && node->right->type.kind == D_POINTER) {
        struct d_node *pointer = node->right;
        node->right = node->left;
        node->left = pointer;
    }
    struct d_type left = node->left->type, right = node->right->type;
    bool moves = left.kind == D_POINTER && (node->op == D_ADD || node->op == D_SUBTRACT);
    struct d_type result = balance(checker, node);
    d_check_convert(checker, node->left, node->op_type);
    node->type = node->op >= D_EQUAL ? D_INT : moves ? left : result;
    fold(checker, node);
    if (moves && right.kind == D_POINTER)
        scale(checker, node, D_DIVIDE, left);
}

// If either side is a string, both must be.
static bool unite_strings(struct d_checker *checker, struct d_node *node)
{
    d_check_value(checker, node->left);
    d_check_value(checker, node->right);
    if (node->left->type.kind != D_STRING && node->right->type.kind != D_STRING)
        return false;
    d_check_convert(checker, node->left, d_string_type(checker->program, 1));
    d_check_convert(checker, node->right, d_string_type(checker->program, 1));
    return true;
}

void d_check_binary(struct d_checker *checker, struct d_node *node)
{
    if (node->op == D_COMMA) {
        d_check_value(checker, node->left);
        d_check_value(checker, node->right);
        node->type = node->right->type;
    } else if (node->op >= D_AND) {
        d_check_condition(checker, node->left);
        d_check_condition(checker, node->right);
        node->type = node->op_type = D_INT;
        fold(checker, node);
    } else if (node->op >= D_EQUAL && unite_strings(checker, node)) {
        node->type = D_INT;
    } else {
        check_arithmetic(checker, node);
    }
}

void d_check_choice(struct d_checker *checker, struct d_node *node)
{
    d_check_condition(checker, node->test);
    if (unite_strings(checker, node)) {
        node->type =
            node->left->type.size > node->right->type.size ? node->left->type : node->right->type;
        return;
    }
    d_check_scalar(checker, node->left);
    d_check_scalar(checker, node->right);
    struct d_type left = node->left->type, right = node->right->type;
    node->type = left.kind == D_POINTER    ? left
                 : right.kind == D_POINTER ? right
                                           : common_type(left, right);
    if (!node->type.is_signed || node->test->kind == D_NUMBER) {
        d_check_convert(checker, node->left, node->type);
        d_check_convert(checker, node->right, node->type);
    }
    if (node->test->kind == D_NUMBER)
        *node = *(node->test->number ? node->left : node->right);
}

void d_check_assignment(struct d_checker *checker, struct d_node *node)
{
    const char *name = node->left->kind == D_NAME ? node->left->text : "this expression";
    d_check_node(checker, node->left);
    if (node->left->kind != D_VARIABLE) {
        d_fail(checker->program, node->left->place, "%s cannot be assigned to", name);
        return;
    }
    node->type = node->left->type;
    if (node->op) {
        d_check_scalar(checker, node->left);
        d_check_scalar(checker, node->right);
        balance(checker, node);
    } else {
        d_check_value(checker, node->right);
        d_check_convert(checker, node->right, node->type);
    }
}
