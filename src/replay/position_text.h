// Positions as people write them.
#pragma once

#include "replay/history.h"

struct position_text {
    char text[40];
};

struct time_text {
    char text[40];
};

struct position_text position_format(struct position position); // "1A0:12F"
struct time_text time_format(uint64_t ns);                      // "2026-03-01T12:00:00.123456Z"
double position_percent(const struct trace_history *history, struct position position);
struct position position_at_percent(const struct trace_history *history, double percent);

// Takes "1A0:12F", "50%", "start", "end", a date and time ("2026-03-01T12:00:00.25Z"; local time
// without a zone) or a time of the recording's day ("12:00:00.25"). A bare number is a percentage.
// One outside the trace is an error that names the range.
struct error *position_parse(const struct trace_history *history, const char *text,
                             struct position *out);
