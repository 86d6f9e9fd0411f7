// Walks a syntax tree.
#include <string.h>

#include "base/strings.h"
#include "query/native.h"
#include "query/process.h"
#include "query/syntax.h"

// A lambda holds the bindings that it was made in, if any. Bindings hold a value for each of a
// lambda's parameters, then that lambda.
static const struct value_class bindings_class = {.name = "bindings"};

static const struct node *lambda_node(const struct value *lambda)
{
    return *VALUE_DATA(const struct node *const, lambda);
}

static void summarise_lambda(struct query *query, struct value *self, struct buffer *out)
{
    (void)query;
    buffer_puts(out, lambda_node(self)->token.text);
}

const struct value_class lambda_class = {
    .name = "a lambda", .summarise = summarise_lambda, .is_scalar = true};

struct value *value_call(struct query *query, struct value *lambda, struct value **arguments,
                         size_t count)
{
    if (lambda->class != &lambda_class) {
        query_mistake(query, "expected a lambda, not %s", value_kind(lambda));
        return query_remedy(query, lambda->class == &native_class
                                       ? "the program's functions cannot be called"
                                       : "write one as `x => x.Member`");
    }
    const struct node *node = lambda_node(lambda);
    if (count != node->count - 1) {
        query_mistake(query, "this lambda is given %zu value%s but takes %zu", count, plural(count),
                      node->count - 1);
        return query_point_at(query, node->source, node->token.start);
    }
    NEED(query_goes_on(query));
    struct value *bindings = value_new(query, &bindings_class, NULL, 0);
    for (size_t i = 0; i < count; i++)
        value_hold(bindings, arguments[i]);
    return evaluate(query, node->children[count], value_hold(bindings, lambda));
}

// With `suggestion`, offers every name instead.
static struct value *find_bound(struct value *bindings, const char *name,
                                struct suggestion *suggestion)
{
    while (bindings) {
        struct value *lambda = *vec_last(&bindings->held);
        for (size_t i = 0; i + 1 < bindings->held.count; i++) {
            const char *parameter = lambda_node(lambda)->children[i]->token.text;
            if (suggestion)
                suggestion_offer(suggestion, parameter);
            else if (parameter == name) // both are interned
                return bindings->held.items[i];
        }
        bindings = lambda->held.count ? lambda->held.items[0] : NULL;
    }
    return NULL;
}

static struct value *unknown_name(struct query *query, const char *name, struct value *bindings,
                                  const variable_vec *locals)
{
    struct suggestion near = {.typed = name};
    find_bound(bindings, name, &near);
    vec_each (local, locals)
        suggestion_offer(&near, local->name);
    SCOPED(free) char *root = xasprintf("@$%s", name + (*name == '$'));
    if (process_root(query, root))
        near.best = root;
    if (!near.best)
        variables_suggest(query->variables, &near);
    query_mistake(query, "nothing is called '%s' here", name);
    if (near.best)
        return query_remedy(query, "did you mean %s?", near.best);
    return query_remedy(query, "`dv` lists the frame's variables, `.frame N` chooses another, and "
                               "`lm` shows which modules have debug info");
}

static struct value *find_in_program(struct query *query, const char *name, struct value *bindings)
{
    struct scope scope = query_scope(query);
    DEFER(vec_deinit) variable_vec locals = {0};
    variables_of_frame(query->variables, &scope, &locals);
    for (size_t i = locals.count; i-- > 0;)
        if (string_equal(locals.items[i].name, name))
            return native_variable(query, &locals.items[i]);
    vec_each (local, &locals) {
        if (!string_equal(local->name, "this"))
            continue;
        struct value *member = native_member(query, native_variable(query, local), name);
        if (member || query->error)
            return member;
    }
    struct variable variable;
    if (variables_find(query->variables, &scope, name, &variable))
        return native_variable(query, &variable);
    if (string_equal(name, "Debugger"))
        return process_debugger(query);
    return unknown_name(query, name, bindings, &locals);
}

static struct value *evaluate_name(struct query *query, const char *name, struct value *bindings)
{
    struct value *value = find_bound(bindings, name, NULL);
    if (value)
        return value;
    if (string_equal(name, "true") || string_equal(name, "false"))
        return value_truth(query, *name == 't');
    if (string_equal(name, "null") || string_equal(name, "nullptr") || string_equal(name, "NULL"))
        return value_null(query);
    size_t index = record_find(query->names_seen, name);
    if (index != SIZE_MAX)
        return value_adopt(query, query->names_seen->held.items[index]);
    value = NEED(find_in_program(query, name, bindings));
    record_add(query->names_seen, name, value);
    return value;
}

static struct value *evaluate_at(struct query *query, const char *name)
{
    struct value *names = query->user_names;
    size_t index = record_find(names, name + 2);
    if (name[1] == '$' && index != SIZE_MAX)
        return value_adopt(query, names->held.items[index]);
    if (string_equal(name, "@$vars")) {
        struct value *copy = value_record(query, &record_class);
        for (size_t i = 0; i < names->held.count; i++)
            record_add(copy, record_name(names, i), names->held.items[i]);
        return copy;
    }
    struct value *root = process_root(query, name);
    if (root || query->error)
        return root;
    uint64_t bits;
    SCOPED(error_free)
    struct error *err = query->host.read_register
                            ? query->host.read_register(query->host.context, name, &bits)
                            : error_new("there is no register %s", name);
    if (!err)
        return value_unsigned(query, bits, strstr(name, "id") ? INTEGER_DECIMAL : INTEGER_HEX);
    if (name[1] != '$' || !strstr(err->message, "no such"))
        return query_mistake(query, "%s", err->message);
    struct suggestion near = {.typed = name + 2};
    for (size_t i = 0; i < names->held.count; i++)
        suggestion_offer(&near, record_name(names, i));
    for (const char *const *other = process_root_names; *other; other++)
        suggestion_offer(&near, *other + 2);
    query_mistake(query, "%s is not defined", name);
    return near.best ? query_remedy(query, "did you mean @$%s?", near.best)
                     : query_remedy(query, "define it with `dx %s = EXPRESSION`", name);
}

static struct value *assign(struct query *query, const char *name, struct value *value)
{
    for (const char *const *root = process_root_names; *root; root++)
        if (string_equal(name, *root))
            return query_mistake(query, "%s cannot be assigned to", name);
    value = NEED(native_snapshot(query, value));
    size_t index = record_find(query->user_names, name + 2);
    if (index == SIZE_MAX)
        record_add(query->user_names, name + 2, value);
    else
        value_replace(query->user_names, index, value);
    return value;
}

static struct value *evaluate_literal(struct query *query, const struct token *token)
{
    if (token->kind == TOKEN_STRING)
        return value_string(query, token->text);
    if (token->kind == TOKEN_REAL)
        return value_real(query, token->real);
    struct value *value =
        value_unsigned(query, token->bits, token->is_hex ? INTEGER_HEX : INTEGER_DECIMAL);
    value->is_signed = !token->is_unsigned;
    return value;
}

static const struct type *find_type(struct query *query, const struct node *node)
{
    SCOPED(free) char *key = xasprintf("type %s", node->token.text);
    size_t index = record_find(query->names_seen, key);
    const struct type *type;
    if (index != SIZE_MAX) {
        type = native_of(query->names_seen->held.items[index])->type;
    } else {
        struct scope scope = query_scope(query);
        type = variables_find_type(query->variables, &scope, node->token.text);
        if (!type) {
            const char *last = strrchr(node->token.text, ' ');
            struct suggestion near = {.typed = last ? last + 1 : node->token.text};
            variables_suggest(query->variables, &near);
            query_mistake(query, "there is no type '%s'", node->token.text);
            return near.best ? query_remedy(query, "did you mean %s?", near.best)
                             : query_remedy(query, "`lm` shows which modules have debug info");
        }
        record_add(query->names_seen, query_intern(query, key),
                   native_new(query, (struct native){.type = type}));
    }
    for (const char *star = node->declarator; *star; star++)
        type = type_pointer_to(type);
    return type;
}

static struct value *size_of(struct query *query, const struct node *node, struct value *bindings)
{
    const struct type *type;
    if (node->count) {
        struct value *operand = NEED(evaluate(query, node->children[0], bindings));
        if (operand->class == &integer_class)
            return value_signed(query, operand->size);
        if (operand->class != &native_class)
            return query_mistake(query, "%s has no size", value_kind(operand));
        type = native_of(operand)->type;
    } else {
        type = NEED(find_type(query, node));
    }
    type = type_plain(type);
    if (type->kind == TYPE_REFERENCE)
        type = type_plain(type->target);
    if (type->kind == TYPE_STRUCT && !type->is_complete)
        return query_mistake(query, "no debug info defines %s", type->name);
    return value_signed(query, (int64_t)type->size);
}

static struct value *evaluate_unary(struct query *query, char sign, struct value *operand)
{
    bool truth;
    switch (sign) {
    case '*':
        return native_dereference(query, operand);
    case '&':
        return native_pointer_to(query, operand);
    case '!':
        return value_to_truth(query, operand, &truth) ? value_truth(query, !truth) : NULL;
    case '~':
        return value_operate(query, "^", operand, value_signed(query, -1));
    default:
        return value_operate(query, "*", value_signed(query, sign == '-' ? -1 : 1), operand);
    }
}

static bool evaluate_truth(struct query *query, const struct node *node, struct value *bindings,
                           bool *out)
{
    return value_to_truth(query, NEED(evaluate(query, node, bindings)), out);
}

static struct value *evaluate_binary(struct query *query, const struct node *node,
                                     struct value *bindings)
{
    const char *sign = node->token.text;
    if ((*sign == '&' || *sign == '|') && sign[1]) {
        bool truth;
        NEED(evaluate_truth(query, node->children[0], bindings, &truth));
        if (truth == (*sign == '&'))
            NEED(evaluate_truth(query, node->children[1], bindings, &truth));
        return value_truth(query, truth);
    }
    struct value *left = NEED(evaluate(query, node->children[0], bindings));
    return value_operate(query, sign, left, NEED(evaluate(query, node->children[1], bindings)));
}

static struct value *evaluate_call(struct query *query, const struct node *node,
                                   struct value *bindings)
{
    struct value *parts = value_list(query);
    for (size_t i = 0; i < node->count; i++)
        value_hold(parts, NEED(evaluate(query, node->children[i], bindings)));
    struct value *first = parts->held.items[0], **arguments = parts->held.items + 1;
    if (node->kind == NODE_INDEX)
        return value_index(query, first, arguments[0]);
    if (node->kind == NODE_METHOD)
        return value_invoke(query, first, node->token.text, arguments, node->count - 1);
    if (first->class->methods && !*first->class->methods->name) // an object that can be called
        return value_invoke(query, first, "", arguments, node->count - 1);
    return value_call(query, first, arguments, node->count - 1);
}

static struct value *evaluate_object(struct query *query, const struct node *node,
                                     struct value *bindings)
{
    struct value *record = value_record(query, &record_class);
    for (size_t i = 0; i < node->count; i++) {
        // Read now, since a later member may move in time.
        struct value *member = evaluate(query, node->children[i], bindings);
        member = NEED(query_catch(query, member ? native_snapshot(query, member) : NULL));
        record_add(record, node->children[i]->label, member);
    }
    return record;
}

static struct value *evaluate_node(struct query *query, const struct node *node,
                                   struct value *bindings)
{
    struct value *value;
    bool truth;
    switch (node->kind) {
    case NODE_LITERAL:
        return evaluate_literal(query, &node->token);
    case NODE_NAME:
        return evaluate_name(query, node->token.text, bindings);
    case NODE_AT:
        return evaluate_at(query, node->token.text);
    case NODE_LAMBDA:
        value = value_new(query, &lambda_class, &node, sizeof node);
        return bindings ? value_hold(value, bindings) : value;
    case NODE_OBJECT:
        return evaluate_object(query, node, bindings);
    case NODE_CHOICE:
        NEED(evaluate_truth(query, node->children[0], bindings, &truth));
        return evaluate(query, node->children[truth ? 1 : 2], bindings);
    case NODE_BINARY:
        return evaluate_binary(query, node, bindings);
    case NODE_SIZEOF:
        return size_of(query, node, bindings);
    case NODE_METHOD:
    case NODE_CALL:
    case NODE_INDEX:
        return evaluate_call(query, node, bindings);
    default:
        break;
    }
    value = NEED(evaluate(query, node->children[0], bindings));
    if (node->kind == NODE_ASSIGN)
        return assign(query, node->token.text, value);
    if (node->kind == NODE_UNARY)
        return evaluate_unary(query, *node->token.text, value);
    if (node->kind == NODE_CAST)
        return native_cast(query, NEED(find_type(query, node)), value);
    return value_member(query, value, node->token.text);
}

struct value *evaluate(struct query *query, const struct node *node, struct value *bindings)
{
    struct value *value = NULL;
    if (query_descend(query)) {
        value = evaluate_node(query, node, bindings);
        query->depth--;
    }
    return value && !query->error ? value : query_point_at(query, node->source, node->token.start);
}
