// A name for a problem that is the same wherever and whenever it happens, for grouping reports.
// Users store signatures, so what goes into one must not change; docs/json.md states it.
#pragma once

#include "base/buffer.h"
#include "threads/triage.h"

struct problem_signature {
    char text[64]; // "deadlock-3f9c0a51d2e47b86"
};

struct problem_signature finding_signature(const struct triage *triage,
                                           const struct finding *finding);

// For other problems: `words` are what tells those of one kind apart, such as a stack's place.
struct problem_signature signature_of(const char *kind, const struct buffer *words);
void signature_append_place(struct buffer *words, const struct stack *stack);
