// D's expressions and type names, which are C's.
#include <string.h>

#include "base/strings.h"
#include "locks/d/parser.h"

enum {
    MAX_DEPTH = 100
};

static const struct binary {
    const char *sign, *assigning;
    enum d_operator op;
    int precedence;
} binaries[] = {
    {"||", "", D_OR, 1},
    {"^^", "", D_XOR, 2},
    {"&&", "", D_AND, 3},
    {"|", "|=", D_BIT_OR, 4},
    {"^", "^=", D_BIT_XOR, 5},
    {"&", "&=", D_BIT_AND, 6},
    {"==", "", D_EQUAL, 7},
    {"!=", "", D_UNEQUAL, 7},
    {"<", "", D_LESS, 8},
    {"<=", "", D_LESS_EQUAL, 8},
    {">", "", D_GREATER, 8},
    {">=", "", D_GREATER_EQUAL, 8},
    {"<<", "<<=", D_SHIFT_LEFT, 9},
    {">>", ">>=", D_SHIFT_RIGHT, 9},
    {"+", "+=", D_ADD, 10},
    {"-", "-=", D_SUBTRACT, 10},
    {"*", "*=", D_MULTIPLY, 11},
    {"/", "/=", D_DIVIDE, 11},
    {"%", "%=", D_REMAINDER, 11},
};

static struct d_node *parse_assignment(struct d_parser *parser);
static struct d_node *parse_unary(struct d_parser *parser);

// `words` has a space on both sides of each.
static bool is_among(struct d_parser *parser, struct d_token token, const char *words)
{
    return token.kind == D_TOKEN_WORD &&
           strstr(words, arena_printf(&parser->program->arena, " %s ", token.text));
}

bool d_token_starts_type(struct d_parser *parser, struct d_token token)
{
    if (token.kind != D_TOKEN_WORD)
        return false;
    vec_each (definition, &parser->program->definitions)
        if (definition->name->scope == D_GLOBAL && string_equal(definition->name->text, token.text))
            return false;
    return string_ends(token.text, "_t") ||
           is_among(parser, token,
                    " void char short int long signed unsigned float double string const volatile "
                    "struct union enum uint u8 u16 u32 u64 s8 s16 s32 s64 bool ");
}

struct d_node *d_parse_type(struct d_parser *parser)
{
    struct d_program *program = parser->program;
    while (d_parser_accept(parser, "const") || d_parser_accept(parser, "volatile"))
        continue;
    struct d_token first = d_parser_peek(parser, 0);
    struct d_node *node = d_parse_name(parser);
    const char *name = node->text;
    if (is_among(parser, first, " float double "))
        d_refuse(program, first.place, "floating point");
    if (is_among(parser, first, " struct union enum ") && d_lexer_skip(&parser->lexer) != '{')
        name = arena_printf(&program->arena, "%s %s", name, d_parse_name(parser)->text);
    for (int i = 0; i < 3; i++)
        if (is_among(parser, d_parser_peek(parser, 0), " char short int long signed unsigned "))
            name = arena_printf(&program->arena, "%s %s", name, d_parse_name(parser)->text);
    node->kind = D_CAST;
    node->type = d_type_from_name(&program->types, name);
    for (int stars = 0; stars < 8 && d_parser_accept(parser, "*"); stars++)
        node->type = d_type_pointer(&program->types, node->type);
    return node;
}

void d_parse_operands(struct d_parser *parser, struct d_node *node, const char *close,
                      struct d_node *(*parse_item)(struct d_parser *parser))
{
    node->operands = arena_alloc(&parser->program->arena, D_MAX_OPERANDS, sizeof *node->operands);
    if (*close == ')' && d_parser_accept(parser, close))
        return;
    do {
        if (node->operand_count == D_MAX_OPERANDS) {
            d_fail(parser->program, node->place, "there are more than %d operands", D_MAX_OPERANDS);
            return;
        }
        struct d_node *item = node->operands[node->operand_count++] = parse_item(parser);
        node->height = MAX(node->height, item->height + 1);
    } while (d_parser_accept(parser, ","));
    d_parser_expect(parser, close);
}

static struct d_node *make_binary(struct d_parser *parser, struct d_place place, enum d_operator op,
                                  struct d_node *left, struct d_node *right)
{
    struct d_node *node = d_node_new(parser->program, D_BINARY, place, left, right);
    node->op = op;
    return node;
}

static struct d_node *make_assignment(struct d_parser *parser, struct d_place place,
                                      enum d_operator op, struct d_node *left, struct d_node *right)
{
    struct d_node *node = make_binary(parser, place, op, left, right);
    node->kind = D_ASSIGN;
    if (left->kind == D_NAME && parser->clause)
        vec_push(&parser->program->definitions,
                 (struct d_definition){left, op ? NULL : right, NULL, parser->clause});
    return node;
}

static struct d_node *make_step(struct d_parser *parser, struct d_token sign, struct d_node *left)
{
    return make_assignment(parser, sign.place, *sign.text == '+' ? D_ADD : D_SUBTRACT, left,
                           d_node_number(parser->program, sign.place, 1, D_INT));
}

static struct d_node *parse_word(struct d_parser *parser)
{
    struct d_token word = d_parser_peek(parser, 0);
    if (is_among(parser, word, " if else for while do switch break continue goto return "))
        d_refuse(parser->program, word.place, "the %s statement", word.text);
    if (is_among(parser, word, " xlate offsetof "))
        d_refuse(parser->program, word.place, "the %s operator", word.text);
    bool is_scoped = is_among(parser, word, " self this ");
    if (is_scoped) {
        d_lexer_token(&parser->lexer);
        d_parser_expect(parser, "->");
    }
    struct d_node *node = d_parse_name(parser);
    node->place = word.place;
    if (is_scoped) {
        node->scope = *word.text == 's' ? D_THREAD : D_FIRING;
    } else if (d_parser_accept(parser, "(")) {
        node->kind = D_CALL;
        d_parse_operands(parser, node, ")", parse_assignment);
    }
    return node;
}

static const char *join_strings(struct d_parser *parser, const char *first)
{
    DEFER(buffer_deinit) struct buffer joined = {0};
    buffer_puts(&joined, first);
    while (d_parser_peek(parser, 0).kind == D_TOKEN_STRING)
        buffer_puts(&joined, d_lexer_token(&parser->lexer).text);
    const char *text = arena_strdup(&parser->program->arena, buffer_text(&joined));
    if (strchr(text, '\n'))
        vec_push(&parser->program->own_lines, text);
    return text;
}

static struct d_node *parse_primary(struct d_parser *parser)
{
    if (d_parser_accept(parser, "(")) {
        struct d_node *inner = d_parse_expression(parser);
        d_parser_expect(parser, ")");
        return inner;
    }
    struct d_token token = d_parser_peek(parser, 0);
    if (token.kind == D_TOKEN_WORD)
        return parse_word(parser);
    if (d_token_is(token, "#"))
        d_refuse(parser->program, token.place, "a directive inside a clause");
    if (token.kind == D_TOKEN_SIGN || token.kind == D_TOKEN_END)
        d_parser_unexpected(parser, "an expression");
    d_lexer_token(&parser->lexer);
    struct d_node *node = d_node_number(parser->program, token.place, token.number, token.type);
    node->text = token.text;
    node->kind = token.kind == D_TOKEN_STRING        ? D_TEXT
                 : token.kind == D_TOKEN_AGGREGATION ? D_AGGREGATION
                 : token.kind == D_TOKEN_KERNEL_NAME ? D_KERNEL_NAME
                                                     : D_NUMBER;
    if (node->kind == D_TEXT)
        node->text = join_strings(parser, node->text);
    return node;
}

static struct d_node *parse_postfix(struct d_parser *parser)
{
    struct d_program *program = parser->program;
    struct d_node *node = parse_primary(parser);
    if ((node->kind == D_NAME || node->kind == D_AGGREGATION) && !node->operands &&
        d_parser_accept(parser, "["))
        d_parse_operands(parser, node, "]", parse_assignment);
    for (;;) {
        struct d_token sign = d_parser_peek(parser, 0);
        if (d_parser_accept(parser, "[")) {
            node = make_binary(parser, sign.place, D_ADD, node, d_parse_expression(parser));
            node = d_node_new(program, D_DEREFERENCE, sign.place, node, NULL);
            d_parser_expect(parser, "]");
        } else if (d_parser_accept(parser, "->") || d_parser_accept(parser, ".")) {
            if (*sign.text == '-')
                node = d_node_new(program, D_DEREFERENCE, sign.place, node, NULL);
            struct d_node *name = d_parse_name(parser);
            node = d_node_new(program, D_MEMBER, name->place, node, NULL);
            node->text = name->text;
        } else if (d_parser_accept(parser, "++") || d_parser_accept(parser, "--")) {
            node = make_step(parser, sign, node);
            node->is_postfix = true;
        } else {
            return node;
        }
    }
}

// "(type)", or NULL if something else is next.
static struct d_node *parse_bracketed_type(struct d_parser *parser)
{
    if (d_lexer_skip(&parser->lexer) != '(')
        return NULL;
    bool is_pointer = d_parser_peek(parser, 1).kind == D_TOKEN_WORD &&
                      d_token_is(d_parser_peek(parser, 2), "*") &&
                      d_token_is(d_parser_peek(parser, 3), ")");
    if (!is_pointer && !d_token_starts_type(parser, d_parser_peek(parser, 1)))
        return NULL;
    d_parser_expect(parser, "(");
    struct d_node *type = d_parse_type(parser);
    d_parser_expect(parser, ")");
    return type;
}

static struct d_node *parse_prefixed(struct d_parser *parser)
{
    struct d_program *program = parser->program;
    struct d_token sign = d_parser_peek(parser, 0);
    struct d_place place = sign.place;
    struct d_node *type = parse_bracketed_type(parser);
    if (type || d_parser_accept(parser, "stringof")) {
        struct d_node *cast = d_node_new(program, D_CAST, place, parse_unary(parser), NULL);
        cast->type = type ? type->type : (struct d_type){.kind = D_STRING};
        return cast;
    }
    if (d_parser_accept(parser, "sizeof")) {
        type = parse_bracketed_type(parser);
        return d_node_new(program, D_SIZEOF, place, type ? type : parse_unary(parser), NULL);
    }
    if (d_parser_accept(parser, "++") || d_parser_accept(parser, "--"))
        return make_step(parser, sign, parse_unary(parser));
    if (sign.kind != D_TOKEN_SIGN || sign.text[1] || !strchr("*&+-~!", *sign.text))
        return parse_postfix(parser);
    d_lexer_token(&parser->lexer);
    struct d_node *operand = parse_unary(parser);
    if (*sign.text == '*' || *sign.text == '&')
        return d_node_new(program, *sign.text == '*' ? D_DEREFERENCE : D_ADDRESS, place, operand,
                          NULL);
    // The others are binary operators with a constant on the left.
    enum d_operator op = *sign.text == '+'   ? D_ADD
                         : *sign.text == '-' ? D_SUBTRACT
                         : *sign.text == '~' ? D_BIT_XOR
                                             : D_EQUAL;
    struct d_node *constant =
        d_node_number(program, place, op == D_BIT_XOR ? UINT64_MAX : 0, D_INT);
    return make_binary(parser, place, op, constant, operand);
}

static struct d_node *parse_nested(struct d_parser *parser,
                                   struct d_node *(*parse)(struct d_parser *parser))
{
    if (++parser->depth > MAX_DEPTH)
        d_fail(parser->program, parser->lexer.place, "the expression is nested too deeply");
    struct d_node *node = parse(parser);
    parser->depth--;
    return node;
}

static struct d_node *parse_unary(struct d_parser *parser)
{
    return parse_nested(parser, parse_prefixed);
}

static const struct binary *next_binary(struct d_parser *parser)
{
    struct d_token sign = d_parser_peek(parser, 0);
    if (parser->in_predicate && d_token_is(sign, "/")) {
        struct d_token after = d_parser_peek(parser, 1);
        if (after.kind == D_TOKEN_END || d_token_is(after, "{"))
            return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(binaries); i++)
        if (d_token_is(sign, binaries[i].sign))
            return &binaries[i];
    return NULL;
}

static struct d_node *parse_binary(struct d_parser *parser, int least)
{
    struct d_node *left = parse_unary(parser);
    for (const struct binary *next; (next = next_binary(parser)) && next->precedence >= least;) {
        struct d_place place = d_lexer_token(&parser->lexer).place;
        left =
            make_binary(parser, place, next->op, left, parse_binary(parser, next->precedence + 1));
    }
    return left;
}

static struct d_node *parse_assignment(struct d_parser *parser)
{
    struct d_node *left = parse_binary(parser, 1);
    struct d_place place = d_parser_peek(parser, 0).place;
    if (d_parser_accept(parser, "?")) {
        struct d_node *chosen = parse_nested(parser, d_parse_expression);
        d_parser_expect(parser, ":");
        struct d_node *node = d_node_new(parser->program, D_CHOICE, place, chosen,
                                         parse_nested(parser, parse_assignment));
        node->test = left;
        node->height = MAX(node->height, left->height + 1);
        return node;
    }
    enum d_operator op = D_NO_OPERATOR;
    for (size_t i = 0; i < COUNT_OF(binaries) && !op; i++)
        if (d_parser_accept(parser, binaries[i].assigning))
            op = binaries[i].op;
    if (!op && !d_parser_accept(parser, "="))
        return left;
    return make_assignment(parser, place, op, left, parse_nested(parser, parse_assignment));
}

struct d_node *d_parse_expression(struct d_parser *parser)
{
    struct d_node *node = parse_assignment(parser);
    while (d_parser_accept(parser, ","))
        node = make_binary(parser, node->place, D_COMMA, node, parse_assignment(parser));
    return node;
}
