// D's tokens, with macro arguments already replaced. After an error there is only the end.
#pragma once

#include "locks/d/program.h"

enum d_token_kind {
    D_TOKEN_END,
    D_TOKEN_WORD,
    D_TOKEN_NUMBER,
    D_TOKEN_STRING,
    D_TOKEN_AGGREGATION, // `text` starts with the @
    D_TOKEN_KERNEL_NAME, // `text` is what follows the backquote
    D_TOKEN_SIGN,
};

struct d_token {
    enum d_token_kind kind;
    struct d_place place;
    const char *text;
    uint64_t number;
    struct d_type type; // of a number
};

// A copy of a lexer looks ahead without moving the original.
struct d_lexer {
    struct d_program *program;
    const char *at;
    struct d_place place; // of `at`
};

// Skips spaces and comments, and returns the next character.
char d_lexer_skip(struct d_lexer *lexer);
struct d_token d_lexer_token(struct d_lexer *lexer);
// Probe descriptions and directives have rules of their own, so the parser asks for them.
const char *d_lexer_description(struct d_lexer *lexer);
char *d_lexer_line(struct d_lexer *lexer);
