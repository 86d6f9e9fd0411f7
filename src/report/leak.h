// The report of `hindcast leak`. `baseline` may be NULL.
#pragma once

#include "heap/baseline.h"
#include "report/json.h"
#include "report/text.h"

void leak_text(struct text *text, const struct leak *leak, const struct baseline *baseline);
void leak_json(struct json *json, const struct leak *leak, const struct baseline *baseline);
// Groups the reports of one leak; docs/json.md states what goes into it. NULL if there is none.
const char *leak_signature(const struct leak *leak, struct arena *arena);

// The sentences that both forms carry. All zeroes can be deinitialised.
struct leak_words {
    const char *reason;
    const char *symptom, *cause, *remedy; // or NULL
    string_vec questions;
    struct arena arena;
};

void leak_words_compose(const struct leak *leak, struct leak_words *out);
void leak_words_deinit(struct leak_words *words);
const char *leak_cause_name(enum leak_cause cause);
const char *leak_metric_label(const struct leak *leak, enum leak_metric metric);
