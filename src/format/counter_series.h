// Turns the cells of a counter log into samples. Private to the CSV reader.
#pragma once

#include "format/counter_csv.h"
#include "format/counter_names.h"

// One counter, as the file names it.
struct counter_source {
    struct counter_meaning meaning;
    const char *instance; // the process, or NULL
    bool is_increment;    // of a total, since the sample before
    size_t last_sample;   // the number of samples when it was last seen
};

struct counter_reading {
    struct counter_source *source;
    const char *time, *text;
    size_t line;
    double seconds, value;
};

struct counter_readings {
    VEC(struct counter_reading) list;
    char separator;
    bool ends_in_cell;   // the last reading is on a line that has no end
    bool line_is_sample; // else a sample ends where a counter comes round again
};

struct error *counter_series_build(struct counter_readings *readings, const char *process,
                                   struct counter_log *log);
