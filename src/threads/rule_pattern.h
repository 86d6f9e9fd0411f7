// The frame patterns of rule files, `module!function@file`, and the spelling that both a pattern
// and a frame are reduced to before they are compared.
#pragma once

#include "base/arena.h"
#include "base/stack.h"
#include "base/vec.h"

// NULL is a part that a frame does not show, or that a pattern does not ask for.
struct rule_name {
    const char *module, *function, *file;
};

struct rule_name rule_name_of_frame(struct arena *arena, const struct frame *frame);

// Returns what is wrong with `text`, or NULL.
const char *rule_pattern_parse(struct arena *arena, const char *text, struct rule_name *out);

// A frame that shows neither the module nor the file asked for matches by its function alone,
// unless `strict` or the pattern names no function.
bool rule_pattern_matches(const struct rule_name *pattern, const struct rule_name *frame,
                          bool strict);

// Appends each spelling of a word with `{a,b}` choices. False if there are too many.
MUST_USE bool rule_pattern_expand(struct arena *arena, const char *word, string_vec *out);
