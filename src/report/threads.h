// The thread report, as text and as JSON. docs/json.md describes the fields.
#pragma once

#include "report/json.h"
#include "report/text.h"
#include "threads/triage.h"

// The text comes in two parts, so that other analyses can speak between them.
struct threads_layout {
    const struct triage *triage;
    unsigned level; // of detail: how much has to go for the report to fit one screen
};

// With `all`, every thread and frame is shown.
struct threads_layout threads_text_layout(const struct triage *triage, bool all);
void threads_text_findings(struct text *text, const struct threads_layout *layout);
void threads_text_rest(struct text *text, const struct threads_layout *layout);

// Lets a caller add members to each thread's object.
struct thread_json_extra {
    void (*write)(struct json *json, size_t thread, void *context);
    void *context;
    const bool *chosen; // which threads to list; NULL for all
};

// Writes the report's members into the open object. `extra` may be NULL.
void threads_json(struct json *json, const struct triage *triage,
                  const struct thread_json_extra *extra);
