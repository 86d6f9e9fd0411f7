// How another analysis takes part in `hindcast why`: a file that registers a section.
#pragma once

#include "cli/evidence.h"
#include "report/json.h"
#include "report/text.h"
#include "threads/triage.h"

struct why_section {
    const char *name;   // for the warning if it fails, which costs only this section
    int order;          // lowest first
    bool follows_value; // it answers --value, and then its failure is the command's
    // Leaves *result NULL, with no error, when it does not apply to the evidence. It may add
    // findings to the triage (threads/extend.h), which then count for --fail-on-finding.
    struct error *(*analyse)(struct evidence *evidence, struct triage *triage, void **result);
    // Follows the findings, and begins with an empty line.
    void (*write_text)(struct text *text, const void *result, bool all);
    // Adds members to the top-level object.
    void (*write_json)(struct json *json, const void *result);
    void (*destroy)(void *result); // NULL if something else owns it
};

DECLARE_REGISTRY(why_sections, struct why_section);

// Opens a file that holds memory and no threads. Leaves the target NULL if it is no such file.
struct error *why_open_heap_file(struct evidence *evidence, const char *path);

struct why_options {
    bool with_sections; // `why`, as against `threads`
    bool all, json;
};

// Analyses open evidence and writes the report. Sets *found if there was a finding.
struct error *why_print(struct evidence *evidence, struct rules *rules,
                        const struct why_options *options, struct text *text, bool *found);
