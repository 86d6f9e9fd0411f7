// A process's counters, written as they are sampled.
#pragma once

#include "format/counters.h"
#include "report/json.h"
#include "report/text.h"

enum counters_format {
    COUNTERS_TABLE,  // a line for each sample
    COUNTERS_SCREEN, // redrawn in place, with sparklines
    COUNTERS_CSV,
    COUNTERS_JSON,
    COUNTERS_PROMETHEUS, // the last sample
};

enum {
    COUNTERS_HISTORY = 121
};

struct counters_report {
    // For the caller to set.
    enum counters_format format;
    struct text *text;
    int64_t pid;
    const char *name;
    bool has_runtime;
    int64_t began_ms;       // Unix time
    unsigned rows, columns; // of the screen; may change between samples

    struct counter_sample history[COUNTERS_HISTORY]; // the newest samples, oldest first
    size_t count;                                    // in the history
    unsigned lines_drawn;
    struct json json;
};

void counters_report_begin(struct counters_report *report);
void counters_report_add(struct counters_report *report, const struct counter_sample *sample);
void counters_report_end(struct counters_report *report, bool exited);

// The two formats for people.
void counters_write_line(struct counters_report *report);
void counters_draw_screen(struct counters_report *report);
