// Tokens and syntax trees. They last as long as the query, since a lambda may be kept.
#pragma once

#include "query/value.h"

enum token_kind {
    TOKEN_END,
    TOKEN_NAME, // also a::b and module!name
    TOKEN_AT,   // @rax, @$name
    TOKEN_SIGN, // an operator or a bracket
    TOKEN_INTEGER,
    TOKEN_REAL,
    TOKEN_STRING,
};

struct token {
    enum token_kind kind;
    const char *start; // in the source
    const char *text;  // of a string, without its quotes and escapes
    uint64_t bits;
    double real;
    bool is_unsigned, is_hex;
};

typedef VEC(struct token) token_vec;

// The last token is TOKEN_END.
bool lex(struct query *query, const char *source, token_vec *out);

enum node_kind {
    NODE_LITERAL,
    NODE_NAME,
    NODE_AT,
    NODE_ASSIGN, // @$name = 0
    NODE_LAMBDA, // the parameters as names, then the body
    NODE_OBJECT, // each child has a `label`
    NODE_CHOICE, // 0 ? 1 : 2
    NODE_BINARY,
    NODE_UNARY,
    NODE_CAST,   // (text and `pointers`) 0
    NODE_SIZEOF, // of 0, or of a type as in a cast
    NODE_MEMBER,
    NODE_METHOD, // 0.name(1, 2...)
    NODE_CALL,   // 0(1, 2...)
    NODE_INDEX,
};

struct node {
    enum node_kind kind;
    struct token token; // the name, the operator or the literal
    const char *source;
    const char *label;
    const char *declarator; // of a type: a * for each pointer
    struct node **children;
    size_t count;
};

struct statement {
    const struct node *expression;
    const struct node *count; // from a suffix; or NULL
    struct value_format format;
};

bool parse_statement(struct query *query, const char *text, struct statement *out);

// `bindings` holds the parameters of the lambdas around the node; or is NULL.
struct value *evaluate(struct query *query, const struct node *node, struct value *bindings);

// Adds a caret to the query's error, unless it has one. Returns NULL.
void *query_point_at(struct query *query, const char *source, const char *position);
