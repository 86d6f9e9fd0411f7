// What a trace holds, from one pass over its records.
#pragma once

#include "base/arena.h"
#include "format/trace.h"

struct summary_thread {
    int64_t id;
    const char *name;
};

struct summary_module {
    const char *path;
    uint64_t address;
};

// From hindcast_record_mark() or `hindcast interval PID mark`.
struct summary_mark {
    const char *label;
    uint64_t sequence, time_ns;
};

struct trace_summary {
    const char *command, *program, *folder, *mode, *kernel, *processor, *end;
    int64_t pid;
    uint64_t size, start_ns, end_ns; // times since 1970
    uint64_t first_sequence, last_sequence;
    uint64_t calls, signals, switches;
    bool cut_off, program_ended;
    int status; // as a shell gives it
    VEC(struct summary_thread) threads;
    VEC(struct summary_module) modules;
    VEC(struct summary_mark) marks;
    string_vec features, missing_features;
    string_vec files_read, variables; // the private data; of variables, only the names
    struct arena arena;
};

// The summary must not outlive the trace.
struct error *trace_summarise(const struct trace *trace, struct trace_summary *out);
void trace_summary_deinit(struct trace_summary *summary);
