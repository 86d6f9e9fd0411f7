#include "dotnet/eventpipe.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/file.h"
#include "dotnet/ipc.h"

enum {
    FORMAT_NETTRACE = 1,
    READ_SIZE = 256 << 10,
    FAREWELL_SECONDS = 1, // how long an abandoned session's runtime may stay silent
};

struct eventpipe {
    int dir, stream, stopper;
    uint64_t id;
    struct eventpipe_request request;
    struct nettrace *parser;
    bool running, discarding;
    uint8_t chunk[READ_SIZE];
};

struct error *eventpipe_start(int dir, const struct eventpipe_request *request,
                              struct eventpipe **out)
{
    SCOPED(eventpipe_destroy) struct eventpipe *session = xcalloc(1, sizeof *session);
    session->dir = dir;
    session->stream = session->stopper = -1;
    session->request = *request;
    session->parser = nettrace_create(request->handler, request->context);
    DEFER(buffer_deinit) struct buffer payload = {0};
    ipc_put_number(&payload, request->buffer_mb, 4);
    ipc_put_number(&payload, FORMAT_NETTRACE, 4);
    ipc_put_number(&payload, request->rundown, 1);
    ipc_put_number(&payload, 1, 4); // providers
    ipc_put_number(&payload, request->keywords, 8);
    ipc_put_number(&payload, request->level, 4);
    ipc_put_string(&payload, request->provider);
    ipc_put_string(&payload, request->arguments);
    TRY(ipc_send(dir, IPC_COLLECT_TRACING_2, &payload, &session->stream));
    TRY(ipc_receive(session->stream, request->patience, &session->id));
    session->running = true;
    *out = TAKE(session);
    return NULL;
}

struct error *eventpipe_pump(struct eventpipe *session, uint64_t deadline,
                             enum eventpipe_state *state)
{
    *state = EVENTPIPE_ENDED;
    if (!session->running)
        return NULL;
    uint64_t now = monotonic_ns(), ms = (deadline - MIN(deadline, now) + 999999) / 1000000;
    struct pollfd wanted = {.fd = session->stream, .events = POLLIN};
    int ready = poll(&wanted, 1, (int)MIN(ms, INT32_MAX));
    if (ready <= 0) {
        *state = ready ? EVENTPIPE_INTERRUPTED : EVENTPIPE_QUIET;
        return NULL;
    }
    ssize_t size = read(session->stream, session->chunk, sizeof session->chunk);
    if (size <= 0) {
        session->running = false;
        return NULL;
    }
    *state = EVENTPIPE_FLOWING;
    if (session->discarding)
        return NULL;
    const int *copy = session->request.copy_fd;
    if (copy && !fd_write_all(*copy, session->chunk, size))
        return error_remedy(error_errno("cannot save the trace"), "free some space");
    return nettrace_feed(session->parser, session->chunk, size);
}

// The runtime answers the stop command only once it has written everything, so drain meanwhile.
static struct error *stop_and_drain(struct eventpipe *session, double patience)
{
    SCOPED(error_free) struct error *refused = NULL;
    if (session->running && session->stopper < 0) {
        DEFER(buffer_deinit) struct buffer payload = {0};
        ipc_put_number(&payload, session->id, 8);
        refused = ipc_send(session->dir, IPC_STOP_TRACING, &payload, &session->stopper);
    }
    // An exiting process refuses, but has left its last events in the stream.
    uint64_t wait = refused ? 0 : (uint64_t)(patience * 1e9);
    enum eventpipe_state state;
    do
        TRY(eventpipe_pump(session, monotonic_ns() + wait, &state));
    while (state == EVENTPIPE_FLOWING && !eventpipe_summary(session)->complete);
    if (state == EVENTPIPE_FLOWING || state == EVENTPIPE_ENDED) {
        session->running = false;
        return NULL;
    }
    if (refused)
        return TAKE(refused);
    if (state == EVENTPIPE_INTERRUPTED)
        return error_new("interrupted");
    return error_remedy(error_new("its runtime sent nothing for %.0f s", patience),
                        "`hindcast why` shows what its threads are doing");
}

struct error *eventpipe_finish(struct eventpipe *session)
{
    return stop_and_drain(session, session->request.patience);
}

const struct nettrace_summary *eventpipe_summary(const struct eventpipe *session)
{
    return nettrace_summary(session->parser);
}

void eventpipe_destroy(struct eventpipe *session)
{
    if (!session)
        return;
    session->discarding = true;
    error_free(stop_and_drain(session, FAREWELL_SECONDS));
    close_scoped(&session->stream);
    close_scoped(&session->stopper);
    nettrace_destroy(session->parser);
    free(session);
}
