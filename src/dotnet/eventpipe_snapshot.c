#include "dotnet/eventpipe_snapshot.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>

#include "dotnet/counter_watch.h"
#include "dotnet/eventpipe.h"
#include "dotnet/eventpipe_heap.h"
#include "dotnet/process.h"

#define MB (UINT64_C(1) << 20)
#define LARGEST_BUFFER (4095 * MB) // the runtime allows no more
#define SLACK (64 * MB)            // for type and method names, and for growth since the plan

enum {
    // GC, Type, GCHeapDump, GCHeapCollect and GCHeapAndTypeNames.
    SNAPSHOT_KEYWORDS = 0x1980001,
    // An object takes 32 bytes and a reference 12, so 44 for the smallest object of 24. Buffers
    // are not filled to the brim.
    BUFFER_BYTES_PER_HEAP_BYTE = 2,
    PAUSE_NS_PER_HEAP_BYTE = 5,
    LEAST_PAUSE_NS = 20 * 1000 * 1000,
    TRIES_FOR_HEAP_SIZE = 20,
    LEAST_PATIENCE_SECONDS = 60,
    PATIENCE_IN_PAUSES = 20,
    QUIET_NS = 2 * 1000 * 1000 * 1000,
};

static struct error *ask_heap_size(int64_t pid, uint64_t *out)
{
    SCOPED(counter_watch_close) struct counter_watch *watch = NULL;
    TRY(counter_watch_open(pid, 0.1, &watch));
    for (int i = 0; i < TRIES_FOR_HEAP_SIZE && counter_watch_has_runtime(watch); i++) {
        struct counter_sample sample;
        enum counter_result result = counter_watch_next(watch, &sample);
        if (result != COUNTER_SAMPLED)
            return error_new(result == COUNTER_EXITED ? "it has exited" : "interrupted");
        if (sample.values[COUNTER_HEAP] >= 0) {
            *out = (uint64_t)fmin(sample.values[COUNTER_HEAP], 0x1p48);
            return NULL;
        }
    }
    const struct error *problem = counter_watch_problem(watch);
    if (problem) {
        struct error *copy = error_new("%s", problem->message);
        return problem->remedy ? error_remedy(copy, "%s", problem->remedy) : copy;
    }
    if (!counter_watch_has_runtime(watch))
        return error_remedy(error_new("it is not a .NET process"), "`hindcast ps` lists those");
    return error_remedy(error_new("its runtime does not tell the size of its heap"),
                        "it may be hung or built without EventSource support: use `hindcast dump`");
}

struct error *eventpipe_snapshot_plan(int64_t pid, struct eventpipe_plan *out)
{
    SCOPED(close) int dir = -1;
    TRY(dotnet_process_open(pid, &dir));
    *out = (struct eventpipe_plan){.pid = pid};
    TRY(error_wrap(ask_heap_size(pid, &out->heap_bytes), "process %" PRId64, pid));
    out->memory = MIN(out->heap_bytes * BUFFER_BYTES_PER_HEAP_BYTE + SLACK, LARGEST_BUFFER);
    out->pause_ns = out->heap_bytes * PAUSE_NS_PER_HEAP_BYTE + LEAST_PAUSE_NS;
    out->headroom = dotnet_process_headroom(dir, &out->limit);
    return NULL;
}

static struct error *collect(int dir, const struct eventpipe_plan *plan, struct graph *graph)
{
    SCOPED(eventpipe_heap_destroy) struct eventpipe_heap *heap = eventpipe_heap_create(graph);
    struct eventpipe_request request = {
        .provider = EVENTPIPE_RUNTIME,
        .keywords = SNAPSHOT_KEYWORDS,
        .level = EVENTPIPE_VERBOSE,
        .buffer_mb = (uint32_t)(ALIGN_UP(plan->memory, MB) / MB),
        .rundown = true,
        .patience = LEAST_PATIENCE_SECONDS + PATIENCE_IN_PAUSES * (double)plan->pause_ns / 1e9,
        .handler = eventpipe_heap_take,
        .context = heap,
    };
    SCOPED(eventpipe_destroy) struct eventpipe *session = NULL;
    TRY(eventpipe_start(dir, &request, &session));
    // The runtime answers only after the collection, so silence means that its end was lost.
    enum eventpipe_state state = EVENTPIPE_FLOWING;
    while (state == EVENTPIPE_FLOWING && !eventpipe_heap_ended(heap))
        TRY(eventpipe_pump(session, monotonic_ns() + QUIET_NS, &state));
    if (state == EVENTPIPE_INTERRUPTED)
        return error_new("interrupted");
    TRY(eventpipe_finish(session));
    return eventpipe_heap_finish(heap, eventpipe_summary(session));
}

struct error *eventpipe_snapshot(const struct eventpipe_plan *plan, bool force, struct graph *graph)
{
    if (plan->memory > plan->headroom && !force)
        return error_remedy(error_new("process %" PRId64 " may need %" PRIu64
                                      " MB more for the snapshot, but %s leaves it %" PRIu64 " MB",
                                      plan->pid, plan->memory / MB, plan->limit,
                                      plan->headroom / MB),
                            "allow ptrace, which costs it no memory; or add --force, and risk "
                            "its being killed");
    SCOPED(close) int dir = -1;
    TRY(dotnet_process_open(plan->pid, &dir));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    graph->taken_at = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    return error_wrap(collect(dir, plan, graph), "process %" PRId64, plan->pid);
}
