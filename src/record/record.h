// Recording a process into a trace.
#pragma once

#include "base/error.h"

struct record_options {
    const char *path; // of the trace
    bool overwrite;
    unsigned cpu_level; // 2 or 3 to hide newer features; else 0
    bool chaos;
    const char *ready_file; // created once the recording has begun; or NULL
    // Hears at once of an early end, or of a doubt about the trace.
    void (*warn)(const char *message);
};

struct record_result {
    int status;        // as a shell gives it: 128 + signal for a signal
    bool trace_failed; // the trace could not be written to its end
};

// Runs the program to its end, also if the recording ends first.
struct error *record_launch(const struct record_options *options, char **argv,
                            struct record_result *out);
