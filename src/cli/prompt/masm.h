// WinDbg's MASM expressions and address ranges. Errors carry a caret.
#pragma once

#include "cli/prompt/session.h"

// Reads the longest expression at *cursor and moves past it and the spaces after it.
struct error *masm_take(struct session *session, const char **cursor, uint64_t *value);
// `text` is one expression and nothing else.
struct error *masm_evaluate(struct session *session, const char *text, uint64_t *value);

struct address_range {
    uint64_t start, count; // of items
};

// Reads "ADDRESS", "ADDRESS Lcount", "ADDRESS L-count", "FIRST LAST" or just "Lcount".
// What is left out stays as it was in `range`.
struct error *masm_take_range(struct session *session, const char **cursor, unsigned item_size,
                              struct address_range *range);
