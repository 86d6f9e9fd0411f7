// A JSON report as a page carries it. Thousands of threads share a few stacks, so each is kept
// once.
#pragma once

#include "base/buffer.h"

struct packed_report {
    // Each "frames" array is replaced by a string: a NUL, which no other string can hold, and its
    // index in `stacks`. An integer too large for a script's numbers becomes a string.
    struct buffer report;
    struct buffer stacks; // a JSON array
};

// `json` is as report/json.h writes it: valid, and without spaces.
void report_pack(const char *json, struct packed_report *out);
void packed_report_deinit(struct packed_report *packed);
