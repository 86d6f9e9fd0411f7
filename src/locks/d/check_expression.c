// Values, conversions, kernel memory and subroutines.
#include <inttypes.h>
#include <string.h>

#include "base/strings.h"
#include "locks/d/checker.h"
#include "locks/d/names.h"

enum {
    MAX_DEPTH = 600
}; // one variable's type can depend on another's, and so on

struct d_type d_string_type(const struct d_program *program, uint64_t size)
{
    size = MIN(size, program->options.string_size);
    return (struct d_type){.kind = D_STRING, .size = (uint32_t)ALIGN_UP(size, 8)};
}

void d_node_wrap(struct d_checker *checker, struct d_node *node, enum d_node_kind kind,
                 struct d_type type)
{
    struct d_node *old = arena_copy(&checker->program->arena, node, sizeof *node);
    *node = (struct d_node){
        .kind = kind, .place = old->place, .type = type, .left = old, .checked = true};
    if (kind == D_CAST && old->kind == D_NUMBER && d_is_scalar(type)) {
        node->kind = D_NUMBER;
        node->number = d_wrap(type, old->number);
    }
}

// Turns a D_LOAD into the address that it reads.
static void take_address(struct d_checker *checker, struct d_node *node, struct d_type target)
{
    node->kind = D_CAST;
    node->type = d_type_pointer(&checker->program->types, target);
}

static void decay(struct d_checker *checker, struct d_node *node)
{
    if (node->type.kind == D_ARRAY)
        take_address(checker, node, *node->type.target);
}

void d_check_value(struct d_checker *checker, struct d_node *node)
{
    d_check_node(checker, node);
    struct d_type type = node->type;
    decay(checker, node);
    if (type.kind == D_ARRAY && type.target->kind == D_INTEGER && type.target->size == 1)
        d_node_wrap(checker, node, D_LOAD_STRING, d_string_type(checker->program, type.size + 1));
    if (type.kind == D_RECORD)
        d_refuse(checker->program, node->place, "using a whole %s as a value", type.name);
    if (type.kind == D_VOID)
        d_fail(checker->program, node->place, "this expression has no value");
}

void d_check_scalar(struct d_checker *checker, struct d_node *node)
{
    d_check_node(checker, node);
    decay(checker, node);
    if (!d_is_scalar(node->type))
        d_fail(checker->program, node->place, "expected an integer or pointer, not %s",
               d_check_describe(checker, node->type));
}

void d_check_condition(struct d_checker *checker, struct d_node *node)
{
    d_check_value(checker, node);
    if (node->type.kind == D_STRING) {
        d_node_wrap(checker, node, D_BINARY, D_INT);
        node->op = D_UNEQUAL;
        node->right = d_node_number(checker->program, node->place, 0, D_INT);
        d_check_binary(checker, node);
    }
    d_check_scalar(checker, node);
}

int64_t d_check_constant(struct d_checker *checker, struct d_node *node, int64_t least,
                         int64_t most)
{
    d_check_scalar(checker, node);
    int64_t value = (int64_t)node->number;
    if (node->kind == D_NUMBER && value >= least && value <= most)
        return value;
    d_fail(checker->program, node->place, "expected a constant from %" PRId64 " to %" PRId64, least,
           most);
    return least;
}

void d_check_convert(struct d_checker *checker, struct d_node *node, struct d_type type)
{
    if (type.kind == D_STRING && node->kind == D_NUMBER && !node->number) {
        node->kind = D_TEXT;
        node->text = "";
        node->type = d_string_type(checker->program, 1);
    }
    if (d_is_scalar(type) && d_is_scalar(node->type))
        d_node_wrap(checker, node, D_CAST, type);
    else if (type.kind != node->type.kind)
        d_fail(checker->program, node->place, "expected %s, not %s",
               d_check_describe(checker, type), d_check_describe(checker, node->type));
}

bool d_check_arity(struct d_checker *checker, const struct d_node *call, size_t least, size_t most)
{
    size_t count = call->operand_count;
    if (count >= least && count <= most)
        return true;
    size_t limit = count < least ? least : most;
    d_fail(checker->program, call->place, "%s() takes %s%zu argument%s, not %zu", call->text,
           least == most   ? ""
           : count < least ? "at least "
                           : "at most ",
           limit, plural(limit), count);
    return false;
}

static void check_cast(struct d_checker *checker, struct d_node *node)
{
    struct d_program *program = checker->program;
    struct d_type type = node->type;
    if (!d_check_ok(checker, node->place, d_type_resolve(&program->types, &type)) || !node->left) {
        node->type = type;
        return;
    }
    *node = *node->left;
    if (type.kind == D_STRING) {
        d_check_value(checker, node);
        if (d_is_scalar(node->type))
            d_node_wrap(checker, node, D_LOAD_STRING, d_string_type(program, UINT32_MAX));
    } else {
        d_check_scalar(checker, node);
    }
    d_check_convert(checker, node, type);
}

static void check_dereference(struct d_checker *checker, struct d_node *node)
{
    d_check_scalar(checker, node->left);
    struct d_type pointer = node->left->type;
    if (pointer.kind != D_POINTER || pointer.target->kind == D_VOID ||
        pointer.target->kind == D_STRING) {
        d_fail(checker->program, node->place,
               "cannot dereference %s; cast it to a pointer type first",
               d_check_describe(checker, pointer));
        return;
    }
    node->kind = D_LOAD;
    node->type = *pointer.target;
    d_check_ok(checker, node->place, d_type_resolve(&checker->program->types, &node->type));
}

static void check_member(struct d_checker *checker, struct d_node *node)
{
    struct d_program *program = checker->program;
    struct d_node *record = node->left;
    struct d_member member;
    d_check_node(checker, record);
    if (record->type.kind != D_RECORD) {
        d_fail(program, node->place, "%s has no member %s", d_check_describe(checker, record->type),
               node->text);
        return;
    }
    if (!d_check_ok(checker, node->place,
                    d_type_member(&program->types, record->type, node->text, &member)))
        return;
    node->kind = D_LOAD;
    node->type = member.type;
    node->bit_offset = member.bit_offset % 8;
    node->bit_count = member.bit_count;
    node->left = d_node_new(program, D_BINARY, node->place, record->left,
                            d_node_number(program, node->place, member.bit_offset / 8, D_UINT64));
    node->left->op = D_ADD;
    node->left->type = node->left->op_type = D_UINT64;
}

static void check_address(struct d_checker *checker, struct d_node *node)
{
    struct d_program *program = checker->program;
    if (node->left->kind == D_KERNEL_NAME) {
        node->kind = D_NUMBER;
        node->type = d_type_from_name(&program->types, "void *");
        d_check_ok(checker, node->place,
                   d_names_address(program->names, node->left->text, &node->number));
        return;
    }
    d_check_node(checker, node->left);
    if (node->left->kind != D_LOAD || node->left->bit_count) {
        d_fail(program, node->place, "only kernel memory has an address");
        return;
    }
    *node = *node->left;
    take_address(checker, node, node->type);
}

static void check_call(struct d_checker *checker, struct d_node *node)
{
    struct d_program *program = checker->program;
    bool is_user = string_equal(node->text, "ustack"), is_module = string_equal(node->text, "mod");
    if (is_user || string_equal(node->text, "stack")) {
        uint64_t frames =
            is_user ? program->options.user_stack_frames : program->options.stack_frames;
        if (d_check_arity(checker, node, 0, 1) && node->operand_count)
            frames = d_check_constant(checker, node->operands[0], 1, INT32_MAX);
        node->kind = D_CAPTURE;
        node->type = (struct d_type){.kind = is_user ? D_USTACK : D_STACK,
                                     .size = 8 * (uint32_t)(MIN(frames, D_MAX_FRAMES) + is_user)};
        program->uses_user_stacks |= is_user;
    } else if (is_module || string_equal(node->text, "sym") || string_equal(node->text, "func")) {
        if (!d_check_arity(checker, node, 1, 1))
            return;
        node->kind = D_CAST;
        node->left = node->operands[0];
        node->type = (struct d_type){.kind = is_module ? D_MODULE : D_SYMBOL, .size = 8};
        d_check_scalar(checker, node->left);
    } else {
        d_check_misplaced_call(checker, node);
    }
}

static void check_by_kind(struct d_checker *checker, struct d_node *node)
{
    struct d_program *program = checker->program;
    switch (node->kind) {
    case D_TEXT:
        node->type = d_string_type(program, strlen(node->text) + 1);
        break;
    case D_AGGREGATION:
        d_fail(program, node->place, "aggregation %s has no value here; print it with printa()",
               node->text);
        break;
    case D_KERNEL_NAME:
        d_refuse(program, node->place, "reading `%s without a type, as in *(int *)&`%s,",
                 node->text, node->text);
        break;
    case D_SIZEOF:
        d_check_node(checker, node->left);
        *node = *d_node_number(program, node->place,
                               node->left->type.kind == D_STRING ? program->options.string_size
                                                                 : node->left->type.size,
                               D_UINT64);
        break;
    case D_BINARY:
        d_check_binary(checker, node);
        break;
    case D_CHOICE:
        d_check_choice(checker, node);
        break;
    case D_ASSIGN:
        d_check_assignment(checker, node);
        break;
    case D_CAST:
        check_cast(checker, node);
        break;
    case D_NAME:
        d_check_name(checker, node);
        break;
    case D_CALL:
        check_call(checker, node);
        break;
    case D_MEMBER:
        check_member(checker, node);
        break;
    case D_DEREFERENCE:
        check_dereference(checker, node);
        break;
    case D_ADDRESS:
        check_address(checker, node);
        break;
    default:
        break;
    }
}

void d_check_node(struct d_checker *checker, struct d_node *node)
{
    if (checker->depth > MAX_DEPTH)
        d_fail(checker->program, node->place, "cannot work out the type; declare the variables");
    if (node->checked || checker->program->error)
        return;
    node->checked = true;
    checker->depth++;
    check_by_kind(checker, node);
    checker->depth--;
    node->checked = true; // it may have been replaced
}
