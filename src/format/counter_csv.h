// Counter logs saved by dotnet-counters, Performance Monitor (also typeperf and relog) or
// `hindcast counters --csv`, as they are or after a trip through a spreadsheet.
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "format/counters.h"

struct counter_log {
    const char *tool;           // which wrote it
    const char *process;        // NULL if the file does not say
    counter_sample_vec samples; // in order of time; never empty
    string_vec notes;           // what was left out or assumed
    struct arena arena;
};

// Both take the file's bytes, in any encoding.
bool counter_csv_recognise(const void *data, size_t size);
// `process` chooses among the instances of a Performance Monitor log. For NULL, it is the managed
// one that grew most, and a note says so.
struct error *counter_csv_read(const void *data, size_t size, const char *process,
                               struct counter_log *out);
void counter_log_deinit(struct counter_log *log);
