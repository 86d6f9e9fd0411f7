// The leaves of an expression: numbers, registers, modules and symbols.
#pragma once

#include "cli/prompt/session.h"

// Reads the one at *cursor and moves past it.
struct error *operand_take(struct session *session, const char **cursor, uint64_t *value);

// Whether the word at `text` is written as a number.
bool operand_is_number(const char *text);
