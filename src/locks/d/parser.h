// What the two halves of the parser share. No function returns NULL: after an error they return
// placeholders, and every loop ends because the lexer has.
#pragma once

#include "locks/d/lexer.h"

struct d_parser {
    struct d_program *program;
    struct d_lexer lexer;
    struct d_clause *clause; // being parsed, or NULL
    unsigned depth;
    bool in_predicate;
};

struct d_token d_parser_peek(const struct d_parser *parser, unsigned ahead);
bool d_token_is(struct d_token token, const char *text); // that word or sign
bool d_parser_accept(struct d_parser *parser, const char *text);
void d_parser_expect(struct d_parser *parser, const char *text);
void d_parser_unexpected(struct d_parser *parser, const char *wanted);
struct d_node *d_parse_name(struct d_parser *parser);

bool d_token_starts_type(struct d_parser *parser, struct d_token token);
// A cast that has no operand yet.
struct d_node *d_parse_type(struct d_parser *parser);
struct d_node *d_parse_expression(struct d_parser *parser);
// The items of a list, up to and including `close`, become the node's operands.
void d_parse_operands(struct d_parser *parser, struct d_node *node, const char *close,
                      struct d_node *(*parse_item)(struct d_parser *parser));
