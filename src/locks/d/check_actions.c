// Statements: aggregating, and the actions that record something for the consumer.
#include <string.h>

#include "base/strings.h"
#include "locks/d/checker.h"

enum {
    MAX_LEVELS = 65535,
    MAX_AGGREGATIONS = 256, // each takes a descriptor, and `aggsize` of the kernel's memory
};

static const struct {
    const char *name;
    size_t least, most;
} functions[] = {
    [D_COUNT] = {"count", 0, 0},
    [D_SUM] = {"sum", 1, 1},
    [D_AVG] = {"avg", 1, 1},
    [D_MIN] = {"min", 1, 1},
    [D_MAX] = {"max", 1, 1},
    [D_QUANTIZE] = {"quantize", 1, 2},
    [D_LQUANTIZE] = {"lquantize", 3, 5},
};

static const struct recording {
    const char *name;
    enum d_action_kind kind;
    size_t least, most;
} recordings[] = {
    {"printf", D_PRINTF, 1, D_MAX_OPERANDS},
    {"printa", D_PRINTA, 1, D_MAX_OPERANDS},
    {"trace", D_TRACE, 1, 1},
    {"trunc", D_TRUNC, 1, 2},
    {"clear", D_CLEAR, 1, 1},
    {"normalize", D_NORMALIZE, 2, 2},
    {"denormalize", D_NORMALIZE, 1, 1},
    {"exit", D_EXIT, 1, 1},
};

static enum d_function find_function(const struct d_node *call)
{
    for (enum d_function i = D_COUNT; i < COUNT_OF(functions) && call->kind == D_CALL; i++)
        if (string_equal(call->text, functions[i].name))
            return i;
    return D_UNDEFINED;
}

static const struct recording *find_recording(const struct d_node *call)
{
    for (size_t i = 0; i < COUNT_OF(recordings) && call->kind == D_CALL; i++)
        if (string_equal(call->text, recordings[i].name))
            return &recordings[i];
    return NULL;
}

void d_check_misplaced_call(struct d_checker *checker, const struct d_node *call)
{
    if (find_function(call))
        d_fail(checker->program, call->place,
               "%s() must be assigned to an aggregation: @a = %s(...)", call->text, call->text);
    else if (find_recording(call))
        d_fail(checker->program, call->place, "%s() has no value; make it a statement of its own",
               call->text);
    else
        d_refuse(checker->program, call->place, "the function %s()", call->text);
}

static struct d_aggregation *use_aggregation(struct d_checker *checker, struct d_action *action,
                                             const struct d_node *node)
{
    struct d_program *program = checker->program;
    struct d_aggregation *found = NULL;
    vec_each (aggregation, &program->aggregations)
        if (string_equal((*aggregation)->name, node->text))
            found = *aggregation;
    if (!found) {
        if (program->aggregations.count == MAX_AGGREGATIONS)
            d_fail(program, node->place, "there are more than %d aggregations", MAX_AGGREGATIONS);
        found = ARENA_NEW(&program->arena, struct d_aggregation);
        *found = (struct d_aggregation){
            .name = node->text, .place = node->place, .index = program->aggregations.count};
        vec_push(&program->aggregations, found);
    }
    if (!action->aggregations)
        action->aggregations = arena_alloc(&program->arena, D_MAX_OPERANDS, sizeof found);
    return action->aggregations[action->aggregation_count++] = found;
}

static void check_linear_scale(struct d_checker *checker, const struct d_node *call,
                               struct d_aggregation *aggregation)
{
    int64_t base = d_check_constant(checker, call->operands[1], INT32_MIN, INT32_MAX - 1);
    int64_t limit = d_check_constant(checker, call->operands[2], base + 1, INT32_MAX);
    int64_t step = call->operand_count > 3 ? d_check_constant(checker, call->operands[3], 1,
                                                              MIN(limit - base, INT32_MAX))
                                           : 1;
    int64_t levels = (limit - base) / step;
    if (levels > MAX_LEVELS)
        d_fail(checker->program, call->place,
               "lquantize() has more than %d levels; use a larger step", MAX_LEVELS);
    if (aggregation->levels &&
        (aggregation->base != base || aggregation->step != step || aggregation->levels != levels))
        d_fail(checker->program, call->place, "%s has other lquantize() bounds elsewhere",
               aggregation->name);
    aggregation->base = base;
    aggregation->step = step;
    aggregation->levels = levels;
}

// The action's values are what is aggregated and, for a histogram, the weight.
static void check_aggregating(struct d_checker *checker, struct d_action *action)
{
    struct d_program *program = checker->program;
    struct d_node *target = action->node->left, *call = action->node->right;
    enum d_function function = find_function(call);
    if (!function && call->kind == D_CALL)
        d_refuse(program, call->place, "the aggregating function %s()", call->text);
    if (!function || action->node->op)
        d_fail(program, action->node->place, "%s needs an aggregating function, as in %s = count()",
               target->text, target->text);
    if (program->error ||
        !d_check_arity(checker, call, functions[function].least, functions[function].most))
        return;
    struct d_aggregation *aggregation = use_aggregation(checker, action, target);
    if (aggregation->function && aggregation->function != function)
        d_fail(program, call->place, "%s is a %s() elsewhere", target->text,
               functions[aggregation->function].name);
    aggregation->function = function;
    d_check_keys(checker, target, &aggregation->keys);
    for (size_t i = 0; i < call->operand_count; i++)
        d_check_scalar(checker, call->operands[i]);
    action->kind = D_AGGREGATE;
    action->values = call->operands;
    action->value_count = call->operand_count;
    if (function == D_LQUANTIZE) {
        check_linear_scale(checker, call, aggregation);
        action->values[1] = call->operands[4];
        action->value_count = call->operand_count == 5 ? 2 : 1;
    }
}

static void take_format(struct d_checker *checker, struct d_action *action, struct d_node *node)
{
    struct d_format *format = ARENA_NEW(&checker->program->arena, struct d_format);
    action->format = format;
    d_check_node(checker, node);
    if (node->kind != D_TEXT)
        d_fail(checker->program, node->place, "the format must be a string constant");
    else
        d_check_ok(checker, node->place,
                   d_format_parse(&checker->program->arena, node->text, format));
}

static void check_recording(struct d_checker *checker, struct d_action *action)
{
    struct d_node *call = action->node, **next = call->operands;
    struct d_node **end = next + call->operand_count;
    enum d_action_kind kind = action->kind;
    if (kind == D_PRINTF || (kind == D_PRINTA && (*next)->kind != D_AGGREGATION))
        take_format(checker, action, *next++);
    if (kind != D_PRINTF && kind != D_TRACE && kind != D_EXIT) {
        do {
            if (next == end || (*next)->kind != D_AGGREGATION || (*next)->operand_count) {
                d_fail(checker->program, next == end ? call->place : (*next)->place,
                       "%s() needs an aggregation, without keys", call->text);
                return;
            }
            use_aggregation(checker, action, *next++);
        } while (kind == D_PRINTA && next < end);
    }
    action->values = next;
    action->value_count = end - next;
    for (; next < end; next++)
        (kind == D_PRINTF || kind == D_TRACE ? d_check_value : d_check_scalar)(checker, *next);
}

void d_check_action(struct d_checker *checker, struct d_action *action)
{
    struct d_node *node = action->node;
    const struct recording *recording = find_recording(node);
    if (node->kind == D_ASSIGN && node->left->kind == D_AGGREGATION) {
        check_aggregating(checker, action);
    } else if (recording) {
        action->kind = recording->kind;
        if (d_check_arity(checker, node, recording->least, recording->most))
            check_recording(checker, action);
    } else {
        bool is_call = node->kind == D_CALL; // stack() and sym() are actions too
        d_check_value(checker, node);
        action->kind = is_call ? D_TRACE : D_EVALUATE;
        action->values = &action->node;
        action->value_count = 1;
    }
}

static bool conversion_takes(char letter, struct d_type type)
{
    switch (type.kind) {
    case D_STRING:
        return letter == 's' || letter == 'S';
    case D_STACK:
    case D_USTACK:
        return letter == 'k';
    case D_SYMBOL:
    case D_MODULE:
        return letter == 'a' || letter == 's';
    default:
        return !strchr("sSkA", letter);
    }
}

// printa() shows rows of several aggregations side by side.
static void check_joined(struct d_checker *checker, const struct d_action *action)
{
    const struct d_aggregation *first = action->aggregations[0];
    for (size_t i = 1; i < action->aggregation_count; i++) {
        const struct d_aggregation *other = action->aggregations[i];
        bool same = first->keys.count == other->keys.count;
        for (size_t j = 0; same && j < first->keys.count; j++) {
            struct d_type a = first->keys.types[j], b = other->keys.types[j];
            same = a.kind == b.kind || (d_is_scalar(a) && d_is_scalar(b));
        }
        if (!same && other->function)
            d_fail(checker->program, action->node->place, "%s and %s have different keys",
                   first->name, other->name);
    }
}

void d_check_format(struct d_checker *checker, const struct d_action *action)
{
    struct d_program *program = checker->program;
    struct d_tuple given = {.count = action->value_count};
    const char *noun = action->kind == D_PRINTA ? "key" : "value";
    if (action->kind == D_PRINTA) {
        if (!action->aggregations[0]->function)
            return;
        check_joined(checker, action);
        given = action->aggregations[0]->keys;
    }
    if (!action->format)
        return;
    for (size_t i = 0; i < action->value_count; i++)
        given.types[i] = action->values[i]->type;
    struct d_place place = action->node->operands[0]->place;
    size_t used = 0;
    for (size_t i = 0; i < action->format->count && !program->error; i++) {
        const struct d_conversion *item = &action->format->items[i];
        int stars = (item->width == D_FROM_ARGUMENT) + (item->precision == D_FROM_ARGUMENT);
        if (item->is_aggregate && action->kind == D_PRINTF)
            d_fail(program, place, "%%@%c works only in printa()", item->letter);
        if (stars && action->kind == D_PRINTA)
            d_refuse(program, place, "a * width in printa()");
        for (; item->letter && !item->is_aggregate && stars >= 0; stars--, used++) {
            if (used >= given.count)
                d_fail(program, place, "the format's %%%c has no %s to show", item->letter, noun);
            else if (!conversion_takes(stars ? 'd' : item->letter, given.types[used]))
                d_fail(program, place, "the format's %%%c cannot show %s %zu, of type %s",
                       item->letter, noun, used + 1, d_check_describe(checker, given.types[used]));
        }
    }
    if (action->kind == D_PRINTF && used < given.count)
        d_fail(program, action->values[used]->place, "the format has no conversion for this value");
}
