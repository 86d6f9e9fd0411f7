// Where and in what form a command's result goes: the flags that every analysis takes.
#pragma once

#include "base/file.h"
#include "cli/flags.h"
#include "report/text.h"

struct output {
    // From the flags.
    const char *path;
    bool json, force;
    // Once open.
    struct text text; // text.stream also takes JSON
    struct new_file file;
};

// clang-format off
#define OUTPUT_FLAGS(output)                                                                       \
    {"--json", .help = "write JSON instead of text", .on = &(output)->json},                       \
    {"--output", 'o', .value = "FILE", .help = "write the result to FILE",                         \
     .text = &(output)->path},                                                                     \
    {"--force", .help = "replace FILE if it exists", .on = &(output)->force}
// clang-format on

// Open it before the work begins, so that a bad name costs the target nothing.
struct error *output_open(struct output *output);
struct error *output_commit(struct output *output); // reports any write that failed
void output_close(struct output *output);           // discards a file that was not committed
