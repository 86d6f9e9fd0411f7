// Samples a live process's counters without stopping it: the operating system's for any process,
// and the runtime's too for .NET.
#pragma once

#include "base/error.h"
#include "format/counters.h"

struct counter_watch;

// A runtime that cannot be reached is not an error: see counter_watch_problem.
struct error *counter_watch_open(int64_t pid, double interval, struct counter_watch **out);
void counter_watch_close(struct counter_watch *watch);
DEFINE_SCOPED(counter_watch_close, struct counter_watch *)

bool counter_watch_has_runtime(const struct counter_watch *watch);
// Why a .NET process gives no runtime counters, or NULL.
const struct error *counter_watch_problem(const struct counter_watch *watch);

enum counter_result {
    COUNTER_SAMPLED,
    COUNTER_INTERRUPTED, // by a signal that has a handler
    COUNTER_EXITED,
};

// Waits for the next sample. A caller that was away for longer than the interval gets the newest
// at once. The runtime's values are unknown while it is silent, and its totals count from the
// opening of the watch.
enum counter_result counter_watch_next(struct counter_watch *watch, struct counter_sample *out);
