// Recording a process into a trace.
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

struct record_options {
    const char *path; // of the trace, or of a folder for it; NULL for the present folder
    bool timestamp_name;
    bool children;
    bool manual;        // record only the intervals that the program or a supervisor opens
    string_vec modules; // record only while one of these is on a stack; empty for no such limit
    bool overwrite;
    unsigned cpu_level; // 2 or 3 to hide newer features; else 0
    bool chaos;
    const char *ready_file;     // created once the recording has begun; or NULL
    uint64_t max_bytes;         // of the trace; 0 for no limit
    bool ring;                  // at the limit, drop the oldest history instead of ending
    const char *stop_on_output; // an extended regular expression, or NULL
    uint64_t stop_on_rss;       // bytes, or 0
    // Hears at once of an early end, or of a doubt about the trace.
    void (*warn)(const char *message);
    // Twice a second, and with NULL at the end. May be NULL itself.
    void (*show_status)(const char *line);
};

#define NO_LIMIT_GIVEN UINT64_MAX
// Sets the sizes from the flags' values, and checks them and `stop_on_output`.
struct error *record_set_limits(struct record_options *options, uint64_t max_mb, uint64_t rss_mb);

struct record_result {
    int status;        // as a shell gives it: 128 + signal for a signal
    bool trace_failed; // the trace could not be written to its end
};

// Runs the program to its end, also if the recording ends first.
struct error *record_launch(const struct record_options *options, char **argv,
                            struct record_result *out);
// Returns when the recording is over: stopped, interrupted, or ended by the process.
struct error *record_attach(const struct record_options *options, pid_t pid,
                            struct record_result *out);

struct monitor_options {
    string_vec names;           // of programs, or their paths
    const char *command_filter; // that the command line must contain; or NULL
    uint64_t most_recordings;   // at once; 0 for no limit
};

// Records each launch of the programs, until stopped or interrupted.
struct error *record_monitor(const struct record_options *options,
                             const struct monitor_options *what, struct record_result *out);
