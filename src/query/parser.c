// C's expressions, with lambdas, anonymous objects and a format suffix.
#include <string.h>

#include "query/syntax.h"

struct parser {
    struct query *query;
    const char *source;
    const struct token *first, *next;
    string_vec parameters; // of the lambdas around what is being read
};

typedef VEC(struct node *) node_vec;

static struct node *parse_expression(struct parser *p);
static struct node *parse_unary(struct parser *p);

static bool is_sign(const struct token *token, const char *sign)
{
    return token->kind == TOKEN_SIGN && string_equal(token->text, sign);
}

static bool is_word(const struct token *token, const char *word)
{
    return token->kind == TOKEN_NAME && string_equal(token->text, word);
}

static bool take(struct parser *p, const char *sign)
{
    bool is_next = is_sign(p->next, sign);
    p->next += is_next;
    return is_next;
}

static void *expected(struct parser *p, const char *what)
{
    query_mistake(p->query, "expected %s", what);
    if (is_sign(p->next, "="))
        query_remedy(p->query, "compare with ==; only an @$name can be assigned to");
    else if (is_sign(p->next, ":") && p->next > p->first && p->next[-1].kind == TOKEN_INTEGER)
        query_remedy(p->query, "write a position in quotes: \"1A0:12F\"");
    else if (is_word(p->next, "and") || is_word(p->next, "or"))
        query_remedy(p->query, "write && or ||");
    return query_point_at(p->query, p->source, p->next->start);
}

static bool expect(struct parser *p, const char *sign)
{
    SCOPED(free) char *quoted = xasprintf("'%s'", sign);
    return take(p, sign) || expected(p, quoted);
}

static struct node *make(struct parser *p, enum node_kind kind, const struct token *token,
                         struct node *const *children, size_t count)
{
    struct node *node = ARENA_NEW(&p->query->arena, struct node);
    *node = (struct node){kind, *token, p->source, .count = count};
    if (count)
        node->children = arena_copy(&p->query->arena, children, count * sizeof *children);
    return node;
}

// After the opening bracket.
static struct node *parse_call(struct parser *p, enum node_kind kind, const struct token *token,
                               struct node *callee)
{
    DEFER(vec_deinit) node_vec children = {0};
    vec_push(&children, callee);
    while (!take(p, ")")) {
        if (children.count > 1 && !take(p, ","))
            return expected(p, "',' or ')'");
        struct node *argument = NEED(parse_expression(p));
        vec_push(&children, argument);
    }
    return make(p, kind, token, children.items, children.count);
}

static struct node *parse_object(struct parser *p)
{
    const struct token *start = p->next++;
    DEFER(vec_deinit) node_vec fields = {0};
    NEED(expect(p, "{"));
    while (!take(p, "}")) {
        const struct token *first = p->next;
        bool is_labelled = first->kind == TOKEN_NAME && is_sign(first + 1, "=");
        p->next += is_labelled ? 2 : 0;
        struct node *field = NEED(parse_expression(p));
        if (!is_labelled && field->kind != NODE_NAME && field->kind != NODE_MEMBER) {
            p->next = first;
            return expected(p, "a name for this member, as in `Name = ...`");
        }
        field->label = is_labelled ? first->text : field->token.text;
        vec_push(&fields, field);
        if (!take(p, ",") && !is_sign(p->next, "}"))
            return expected(p, "',' or '}'");
    }
    return make(p, NODE_OBJECT, start, fields.items, fields.count);
}

// Past the > that closes a template's arguments, or NULL. `>>` may close two.
static const struct token *template_end(const struct token *token, int depth)
{
    do {
        if (token->kind == TOKEN_END || is_sign(token, "&&") || is_sign(token, "||") ||
            is_sign(token, ")"))
            return NULL;
        depth += is_sign(token, "<") - is_sign(token, ">") - 2 * is_sign(token, ">>");
        token++;
    } while (depth > 0);
    return token;
}

struct type_name {
    struct buffer base, declarator;
    size_t words;
};

static void type_name_deinit(struct type_name *name)
{
    buffer_deinit(&name->base);
    buffer_deinit(&name->declarator);
}

// Reads what could be a type, and returns the token after it; or NULL.
static const struct token *scan_type(const struct token *token, struct type_name *name)
{
    for (; token->kind == TOKEN_NAME || is_sign(token, "*"); token++) {
        name->words++;
        if (is_word(token, "const") || is_word(token, "volatile"))
            continue;
        if (is_sign(token, "*")) {
            buffer_putc(&name->declarator, '*');
            continue;
        }
        if (name->declarator.size)
            return NULL;
        bool is_spaced = name->base.size && !string_starts(token->text, "::");
        buffer_printf(&name->base, "%s%s", is_spaced ? " " : "", token->text);
        const struct token *end = is_sign(token + 1, "<") ? template_end(token + 1, 0) : NULL;
        if (end) {
            const char *stop = end[-1].start + strlen(end[-1].text);
            buffer_append(&name->base, token[1].start, (size_t)(stop - token[1].start));
            name->words++;
            token = end - 1;
        }
    }
    return name->base.size ? token : NULL;
}

static struct node *make_typed(struct parser *p, enum node_kind kind, const struct token *at,
                               const struct type_name *name, struct node *operand)
{
    struct node *node = make(p, kind, at, &operand, operand != NULL);
    node->token.text = query_intern(p->query, buffer_text(&name->base));
    node->declarator = query_intern(p->query, buffer_text(&name->declarator));
    return node;
}

// Whether a lone name in brackets, which could be either, is a type and not a value.
static bool names_type(struct parser *p, const char *name)
{
    vec_each (parameter, &p->parameters)
        if (string_equal(*parameter, name))
            return false;
    struct scope scope = query_scope(p->query);
    struct variable variable;
    if (!variables_find_type(p->query->variables, &scope, name))
        return false;
    DEFER(vec_deinit) variable_vec locals = {0};
    variables_of_frame(p->query->variables, &scope, &locals);
    vec_each (local, &locals)
        if (string_equal(local->name, name))
            return false;
    // A struct's tag may be the name of a global too.
    const struct module *module;
    return !variables_find_global(p->query->variables, &scope, NULL, name, &variable) ||
           !(module = target_module_at(p->query->scene.target, variable.place.address)) ||
           !module->is_main;
}

// Past the closing bracket of "(type)", or NULL.
static const struct token *scan_bracketed_type(struct parser *p, struct type_name *name,
                                               bool is_cast)
{
    const struct token *end = is_sign(p->next, "(") ? scan_type(p->next + 1, name) : NULL;
    if (!end || !is_sign(end++, ")"))
        return NULL;
    if (is_cast && (end->kind == TOKEN_END ||
                    (end->kind == TOKEN_SIGN && (end->text[1] || !strchr("(-+*&~!", *end->text)))))
        return NULL;
    bool is_certain = name->words > 1 || (is_cast && end->kind != TOKEN_SIGN);
    return is_certain || names_type(p, buffer_text(&name->base)) ? end : NULL;
}

// static_cast<type>(value) and its kin.
static struct node *parse_named_cast(struct parser *p)
{
    DEFER(type_name_deinit) struct type_name name = {0};
    const struct token *at = p->next += 2, *end = scan_type(at, &name);
    if (!end)
        return expected(p, "a type");
    p->next = end;
    NEED(expect(p, ">") && expect(p, "("));
    struct node *operand = NEED(parse_expression(p));
    NEED(expect(p, ")"));
    return make_typed(p, NODE_CAST, at, &name, operand);
}

static struct node *parse_primary(struct parser *p)
{
    const struct token *token = p->next;
    if (take(p, "(")) {
        struct node *inner = NEED(parse_expression(p));
        return expect(p, ")") ? inner : NULL;
    }
    if (token->kind == TOKEN_END || token->kind == TOKEN_SIGN)
        return expected(p, "a value");
    if (is_word(token, "new"))
        return parse_object(p);
    if ((is_word(token, "static_cast") || is_word(token, "reinterpret_cast")) &&
        is_sign(token + 1, "<"))
        return parse_named_cast(p);
    p->next++;
    return make(p,
                token->kind == TOKEN_NAME ? NODE_NAME
                : token->kind == TOKEN_AT ? NODE_AT
                                          : NODE_LITERAL,
                token, NULL, 0);
}

static struct node *parse_postfix(struct parser *p)
{
    struct node *node = parse_primary(p);
    while (node) {
        const struct token *token = p->next;
        if (take(p, ".") || take(p, "->")) {
            if (p->next->kind != TOKEN_NAME)
                return expected(p, "a member's name");
            token = p->next++;
            node = take(p, "(") ? parse_call(p, NODE_METHOD, token, node)
                                : make(p, NODE_MEMBER, token, &node, 1);
        } else if (take(p, "(")) {
            node = parse_call(p, NODE_CALL, token, node);
        } else if (take(p, "[")) {
            struct node *children[] = {node, NEED(parse_expression(p))};
            node = expect(p, "]") ? make(p, NODE_INDEX, token, children, 2) : NULL;
        } else {
            break;
        }
    }
    return node;
}

static struct node *parse_prefixed(struct parser *p)
{
    const struct token *token = p->next;
    DEFER(type_name_deinit) struct type_name name = {0};
    bool is_sizeof = is_word(token, "sizeof");
    p->next += is_sizeof;
    const struct token *type_start = p->next + 1, *end = scan_bracketed_type(p, &name, !is_sizeof);
    if (end) {
        p->next = end;
        return is_sizeof ? make_typed(p, NODE_SIZEOF, type_start, &name, NULL)
                         : make_typed(p, NODE_CAST, type_start, &name, NEED(parse_unary(p)));
    }
    if (!is_sizeof &&
        (token->kind != TOKEN_SIGN || token->text[1] || !strchr("-+*&~!", *token->text)))
        return parse_postfix(p);
    p->next += !is_sizeof;
    struct node *operand = NEED(parse_unary(p));
    return make(p, is_sizeof ? NODE_SIZEOF : NODE_UNARY, token, &operand, 1);
}

static struct node *descend(struct parser *p, struct node *(*parse)(struct parser *p))
{
    if (!query_descend(p->query))
        return query_point_at(p->query, p->source, p->next->start);
    struct node *node = parse(p);
    p->query->depth--;
    return node;
}

static struct node *parse_unary(struct parser *p)
{
    return descend(p, parse_prefixed);
}

// Higher binds tighter; 0 for what is not a binary operator.
static int precedence(const struct token *token)
{
    static const char *const levels[][4] = {
        {"||"},
        {"&&"},
        {"|"},
        {"^"},
        {"&"},
        {"==", "!="},
        {"<", "<=", ">", ">="},
        {"<<", ">>"},
        {"+", "-"},
        {"*", "/", "%"},
    };
    for (int level = 0; level < (int)COUNT_OF(levels); level++)
        for (size_t i = 0; i < COUNT_OF(*levels); i++)
            if (is_sign(token, levels[level][i]))
                return level + 1;
    return 0;
}

static struct node *parse_binary(struct parser *p, int least)
{
    struct node *left = parse_unary(p);
    while (left && precedence(p->next) >= least) {
        const struct token *sign = p->next++;
        struct node *children[] = {left, NEED(parse_binary(p, precedence(sign) + 1))};
        left = make(p, NODE_BINARY, sign, children, 2);
    }
    return left;
}

// The => of the lambda that starts here, or NULL.
static const struct token *find_arrow(const struct token *token)
{
    if (is_sign(token, "(")) {
        do
            token++;
        while (token->kind == TOKEN_NAME || is_sign(token, ","));
        if (!is_sign(token, ")"))
            return NULL;
    } else if (token->kind != TOKEN_NAME) {
        return NULL;
    }
    return is_sign(token + 1, "=>") ? token + 1 : NULL;
}

static struct node *parse_lambda(struct parser *p, const struct token *arrow)
{
    DEFER(vec_deinit) node_vec children = {0};
    const struct token *start = p->next;
    size_t outer = p->parameters.count;
    for (; p->next <= arrow; p->next++) {
        if (p->next->kind == TOKEN_NAME) {
            vec_push(&children, make(p, NODE_NAME, p->next, NULL, 0));
            vec_push(&p->parameters, p->next->text);
        }
    }
    struct node *body = NEED(parse_expression(p));
    p->parameters.count = outer;
    vec_push(&children, body);
    struct node *node = make(p, NODE_LAMBDA, start, children.items, children.count);
    node->label =
        arena_strndup(&p->query->arena, start->start, (size_t)(p->next->start - start->start));
    node->token.text = node->label;
    return node;
}

static struct node *parse_whole(struct parser *p)
{
    const struct token *token = p->next, *arrow = find_arrow(token);
    if (arrow)
        return parse_lambda(p, arrow);
    if (token->kind == TOKEN_AT && token->text[1] == '$' && is_sign(token + 1, "=")) {
        p->next += 2;
        struct node *value = NEED(parse_expression(p));
        return make(p, NODE_ASSIGN, token, &value, 1);
    }
    struct node *children[3] = {NEED(parse_binary(p, 1))};
    token = p->next;
    if (!take(p, "?"))
        return children[0];
    children[1] = NEED(parse_expression(p));
    NEED(expect(p, ":"));
    children[2] = NEED(parse_expression(p));
    return make(p, NODE_CHOICE, token, children, 3);
}

static struct node *parse_expression(struct parser *p)
{
    return descend(p, parse_whole);
}

static bool parse_suffix(struct parser *p, struct statement *out)
{
    if (p->next->kind == TOKEN_INTEGER) {
        out->count = parse_primary(p);
    } else if (take(p, "[")) {
        out->count = NEED(parse_expression(p));
        return expect(p, "]");
    } else if (p->next->kind != TOKEN_STRING && value_format_parse(p->next->text, &out->format)) {
        p->next++;
    } else {
        expected(p, "a format");
        return query_remedy(p->query, "there are x, d, o, b, c, en, s, sb, s8, s8b, su, sub, "
                                      "s32, s32b, !, nd, a count and [count]");
    }
    return true;
}

static bool parse_all(struct parser *p, struct statement *out)
{
    out->expression = NEED(parse_expression(p));
    while (take(p, ","))
        NEED(parse_suffix(p, out));
    return p->next->kind == TOKEN_END || expected(p, "an operator or the end");
}

bool parse_statement(struct query *query, const char *text, struct statement *out)
{
    *out = (struct statement){0};
    char *source = arena_strdup(&query->arena, text);
    for (char *blank = source; (blank = strpbrk(blank, "\t\r\n"));)
        *blank = ' ';
    DEFER(vec_deinit) token_vec tokens = {0};
    NEED(lex(query, source, &tokens));
    struct parser parser = {query, source, tokens.items, tokens.items, {0}};
    bool parsed = parse_all(&parser, out);
    vec_deinit(&parser.parameters);
    return parsed;
}
