// The report of `hindcast tasks`, as text and as JSON. docs/kernel.md describes the fields.
#pragma once

#include "kernel/dump.h"
#include "report/threads.h"

struct tasks_view {
    const struct triage *triage;
    const struct kernel_dump *dump;
    const bool *chosen; // for each task; NULL for all
    bool all;           // give every task's stack by itself, and every alternative whole
};

void tasks_text(struct text *text, const struct tasks_view *view);
void tasks_text_log(struct text *text, const struct kernel_dump *dump);
// Writes the report's members into the open object.
void tasks_json(struct json *json, const struct tasks_view *view, bool with_log);
