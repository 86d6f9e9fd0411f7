// An EventPipe session: a live runtime's events, streamed over its diagnostics socket.
// If we die, the runtime ends the session at its next write.
#pragma once

#include "format/nettrace.h"

#define EVENTPIPE_RUNTIME "Microsoft-Windows-DotNETRuntime"

enum eventpipe_level {
    EVENTPIPE_INFORMATIONAL = 4,
    EVENTPIPE_VERBOSE = 5,
};

struct eventpipe_request {
    const char *provider, *arguments;
    uint64_t keywords;
    enum eventpipe_level level;
    uint32_t buffer_mb; // the most that the target may hold for us
    bool rundown;       // end with the name and address of every compiled method
    double patience;    // how many seconds the runtime may take to start or to finish
    nettrace_handler *handler;
    void *context;
    const int *copy_fd; // gets the raw stream; or NULL
};

struct eventpipe;

// `dir` is the process's folder in /proc, and must outlive the session.
struct error *eventpipe_start(int dir, const struct eventpipe_request *request,
                              struct eventpipe **out);
// Ends the session if it is still on, dropping the events that remain.
void eventpipe_destroy(struct eventpipe *session);
DEFINE_SCOPED(eventpipe_destroy, struct eventpipe *)

enum eventpipe_state {
    EVENTPIPE_FLOWING,     // something arrived
    EVENTPIPE_QUIET,       // the deadline came first
    EVENTPIPE_INTERRUPTED, // by a signal that has a handler
    EVENTPIPE_ENDED,       // the runtime closed the stream
};

// Waits for data until the monotonic_ns() deadline at most, and hands its events to the handler.
struct error *eventpipe_pump(struct eventpipe *session, uint64_t deadline,
                             enum eventpipe_state *state);
// Ends the session and handles the events that remain.
struct error *eventpipe_finish(struct eventpipe *session);
const struct nettrace_summary *eventpipe_summary(const struct eventpipe *session);
