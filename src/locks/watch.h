// Traces lock contention, and turns what has gathered into a result on request.
#pragma once

#include "locks/contention.h"
#include "locks/tracer.h"
#include "symbols/symbols.h"

struct lock_watch;

// The options must outlive the watch.
struct error *lock_watch_start(const struct tracer_options *options,
                               const struct symbol_options *symbol_options,
                               struct lock_watch **out);
void lock_watch_destroy(struct lock_watch *watch);
DEFINE_SCOPED(lock_watch_destroy, struct lock_watch *)

// Does the watch's work until one of `fds` is readable, and returns its index; or until
// monotonic_ns() reaches `deadline_ns`, and returns -1. Negative descriptors are skipped.
int lock_watch_run(struct lock_watch *watch, const int *fds, size_t count, uint64_t deadline_ns);

// Stops counting. Waits that have not ended count up to now.
void lock_watch_stop(struct lock_watch *watch);

// What has happened since the last result. It must not outlive the watch.
void lock_watch_take(struct lock_watch *watch, const struct contention_filter *filter,
                     struct contention *out);
