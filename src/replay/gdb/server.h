// Serves a timeline to gdb as a process that can run in both directions.
#pragma once

#include "replay/gdb/wire.h"
#include "replay/timeline.h"

struct gdb_host {
    // Runs a `monitor` command, which may move the timeline, and sends its output to the console.
    // `thread` is gdb's current one.
    void (*monitor)(void *context, const char *line, int64_t thread);
    void (*say)(const char *text); // for when the protocol has no place for a message
    void *context;
};

// Returns when gdb leaves. The timeline's supervisor should ask wire_wants_stop().
struct error *gdb_serve(struct timeline *timeline, struct wire *wire, const struct gdb_host *host);
