// Where and in what form a command's result goes: the flags that every analysis takes.
#pragma once

#include "base/file.h"
#include "cli/flags.h"
#include "report/text.h"

struct output {
    // From the flags.
    const char *path;
    bool json, force;
    bool html; // `json` is then set too: the command writes that, and it becomes a page on commit
    // Once open.
    struct text text; // text.stream also takes JSON
    struct new_file file;
    FILE *page; // with `html`, the real destination, while text.stream collects in `collected`
    char *collected;
    size_t collected_size;
};

// clang-format off
// For a command that has no page.
#define PLAIN_OUTPUT_FLAGS(output)                                                                 \
    {"--json", .help = "write JSON instead of text", .on = &(output)->json},                       \
    {"--output", 'o', .value = "FILE", .help = "write the result to FILE",                         \
     .text = &(output)->path},                                                                     \
    {"--force", .help = "replace FILE if it exists", .on = &(output)->force}

#define OUTPUT_FLAGS(output)                                                                       \
    {"--html", .help = "write one HTML page with pictures", .form_of = "--json",                   \
     .on = &(output)->html},                                                                       \
    PLAIN_OUTPUT_FLAGS(output)
// clang-format on

// Open it before the work begins, so that a bad name costs the target nothing.
struct error *output_open(struct output *output);
struct error *output_commit(struct output *output); // reports any write that failed
void output_close(struct output *output);           // discards a file that was not committed
