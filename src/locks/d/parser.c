// The outer grammar of D: directives, declarations and clauses.
#include "locks/d/parser.h"

#include <string.h>

#include "base/decode.h"
#include "base/strings.h"

enum {
    LARGEST_SCRIPT = 256 << 10,
    MOST_CLAUSES = 2000,
};

struct d_token d_parser_peek(const struct d_parser *parser, unsigned ahead)
{
    struct d_lexer copy = parser->lexer;
    struct d_token token = d_lexer_token(&copy);
    while (ahead--)
        token = d_lexer_token(&copy);
    return token;
}

bool d_token_is(struct d_token token, const char *text)
{
    return (token.kind == D_TOKEN_WORD || token.kind == D_TOKEN_SIGN) &&
           string_equal(token.text, text);
}

bool d_parser_accept(struct d_parser *parser, const char *text)
{
    if (d_lexer_skip(&parser->lexer) != *text || !d_token_is(d_parser_peek(parser, 0), text))
        return false;
    d_lexer_token(&parser->lexer);
    return true;
}

void d_parser_unexpected(struct d_parser *parser, const char *wanted)
{
    struct d_token token = d_parser_peek(parser, 0);
    if (token.kind == D_TOKEN_END)
        d_fail(parser->program, token.place, "syntax error: expected %s at the end", wanted);
    else
        d_fail(parser->program, token.place, "syntax error: expected %s before \"%s\"", wanted,
               token.text);
}

void d_parser_expect(struct d_parser *parser, const char *text)
{
    if (!d_parser_accept(parser, text))
        d_parser_unexpected(parser, arena_printf(&parser->program->arena, "\"%s\"", text));
}

struct d_node *d_parse_name(struct d_parser *parser)
{
    if (d_parser_peek(parser, 0).kind != D_TOKEN_WORD)
        d_parser_unexpected(parser, "a name");
    struct d_token token = d_lexer_token(&parser->lexer);
    struct d_node *node = d_node_new(parser->program, D_NAME, token.place, NULL, NULL);
    node->text = token.text;
    return node;
}

static void parse_directive(struct d_parser *parser)
{
    struct d_program *program = parser->program;
    struct d_place place = parser->lexer.place;
    char *rest = d_lexer_line(&parser->lexer) + 1;
    const char *words[5];
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        const char *word = strtok_r(rest, " \t", &rest);
        words[i] = word ? word : "";
    }
    if (*words[0] == '!' || string_equal(words[0], "ident"))
        return;
    if (!string_equal(words[0], "pragma")) {
        d_refuse(program, place, "the preprocessor directive #%s", words[0]);
    } else if (!string_equal(words[1], "D")) {
        if (!string_equal(words[1], "ident"))
            d_refuse(program, place, "#pragma %s", words[1]);
    } else if (!string_equal(words[2], "option")) {
        d_refuse(program, place, "#pragma D %s", words[2]);
    } else if (!*words[3] || *words[4]) {
        d_fail(program, place, "write #pragma D option NAME or NAME=VALUE, without spaces");
    } else {
        SCOPED(error_free) struct error *err = d_options_set(&program->options, words[3]);
        if (err)
            d_fail(program, place, "%s", err->message);
    }
}

static void parse_declaration(struct d_parser *parser)
{
    bool is_inline = d_parser_accept(parser, "inline");
    enum d_scope scope = d_parser_accept(parser, "self")   ? D_THREAD
                         : d_parser_accept(parser, "this") ? D_FIRING
                                                           : D_GLOBAL;
    struct d_place place = d_parser_peek(parser, 0).place;
    struct d_token second = d_parser_peek(parser, 1);
    bool has_type = !d_token_is(second, ";") && !d_token_is(second, ","); // `self x;` is an int
    struct d_type type = has_type ? d_parse_type(parser)->type : D_INT;
    if (d_token_is(d_parser_peek(parser, 0), "{"))
        d_refuse(parser->program, place, "defining a struct, union or enum");
    do {
        struct d_definition definition = {
            .name = d_parse_name(parser),
            .stated = arena_copy(&parser->program->arena, &type, sizeof type)};
        definition.name->scope = scope;
        if (d_parser_accept(parser, "[")) {
            if (is_inline || d_parser_peek(parser, 0).kind == D_TOKEN_NUMBER)
                d_refuse(parser->program, place, is_inline ? "an inline array" : "a scalar array");
            d_parse_operands(parser, definition.name, "]", d_parse_type);
        }
        if (is_inline) {
            d_parser_expect(parser, "=");
            definition.value = d_parse_expression(parser);
        }
        vec_push(&parser->program->definitions, definition);
        while (type.kind == D_POINTER) // each name has its own stars
            type = *type.target;
        if (!d_parser_accept(parser, ","))
            break;
        while (d_parser_accept(parser, "*"))
            type = d_type_pointer(&parser->program->types, type);
    } while (!parser->program->error);
    d_parser_expect(parser, ";");
}

static void parse_descriptions(struct d_parser *parser, struct d_clause *clause)
{
    struct d_program *program = parser->program;
    DEFER(vec_deinit) VEC(struct d_description) list = {0};
    do {
        d_lexer_skip(&parser->lexer);
        struct d_description *description =
            vec_push(&list, (struct d_description){.place = parser->lexer.place});
        description->text = d_lexer_description(&parser->lexer);
        if (!*description->text)
            d_parser_unexpected(parser, "a probe description");
        SCOPED(error_free)
        struct error *err = d_probes_match(&program->probes, &program->arena, description->text,
                                           &description->probes);
        if (err)
            d_fail(program, description->place, "%s", err->message);
        clause->probes |= description->probes;
    } while (d_parser_accept(parser, ","));
    clause->descriptions = arena_copy(&program->arena, list.items, list.count * sizeof *list.items);
    clause->description_count = list.count;
}

static void parse_body(struct d_parser *parser, struct d_clause *clause)
{
    DEFER(vec_deinit) VEC(struct d_action) list = {0};
    while (!parser->program->error && !d_parser_accept(parser, "}")) {
        if (!d_lexer_skip(&parser->lexer))
            d_parser_expect(parser, "}");
        if (d_parser_accept(parser, ";"))
            continue;
        vec_push(&list, (struct d_action){.node = d_parse_expression(parser)});
        if (d_lexer_skip(&parser->lexer) != '}' && *parser->lexer.at)
            d_parser_expect(parser, ";");
    }
    if (list.count)
        clause->actions =
            arena_copy(&parser->program->arena, list.items, list.count * sizeof *list.items);
    clause->action_count = list.count;
}

static void parse_clause(struct d_parser *parser)
{
    struct d_clause *clause = parser->clause = ARENA_NEW(&parser->program->arena, struct d_clause);
    clause->index = parser->program->clauses.count;
    clause->place = parser->lexer.place;
    vec_push(&parser->program->clauses, clause);
    parse_descriptions(parser, clause);
    if (d_parser_accept(parser, "/")) {
        parser->in_predicate = true;
        clause->predicate = d_parse_expression(parser);
        parser->in_predicate = false;
        d_parser_expect(parser, "/");
    }
    if (d_lexer_skip(&parser->lexer)) { // the last clause may have no body
        d_parser_expect(parser, "{");
        parse_body(parser, clause);
    }
    parser->clause = NULL;
}

static void parse_item(struct d_parser *parser)
{
    static const char *const refused[] = {"typedef", "translator", "provider", "extern", "static"};
    struct d_lexer ahead = parser->lexer;
    struct d_token first = {D_TOKEN_WORD, ahead.place, d_lexer_description(&ahead), 0, {0}};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (d_token_is(first, refused[i]))
            d_refuse(parser->program, first.place, "the %s declaration", first.text);
    if (d_token_is(first, "self") || d_token_is(first, "this") || d_token_is(first, "inline") ||
        (!strchr(first.text, ':') && d_token_starts_type(parser, first)))
        parse_declaration(parser);
    else
        parse_clause(parser);
}

struct error *d_parse(struct d_program *program, const char *source, const void *data, size_t size)
{
    if (size && !decode_is_text(data, size))
        return error_new("%s is not a D script: it is not text", source);
    if (size > LARGEST_SCRIPT)
        return error_remedy(
            error_new("%s is larger than the limit of %d KB", source, LARGEST_SCRIPT >> 10),
            "split it into scripts that run one at a time");
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(data, size, &text);
    struct d_parser parser = {.program = program,
                              .lexer = {program, buffer_text(&text), {source, 1, 1}}};
    for (char next; (next = d_lexer_skip(&parser.lexer));) {
        if (next == '#')
            parse_directive(&parser);
        else if (next != ';' || !d_parser_accept(&parser, ";"))
            parse_item(&parser);
        if (program->clauses.count > MOST_CLAUSES)
            d_fail(program, vec_last(&program->clauses)[0]->place, "there are more than %d clauses",
                   MOST_CLAUSES);
    }
    return TAKE(program->error);
}
