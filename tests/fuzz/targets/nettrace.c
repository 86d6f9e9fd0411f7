// Event streams: a heap walk, and the collector's log. The size of the pieces makes no difference.
#include "dotnet/eventpipe_heap.h"
#include "fuzz/reports.h"
#include "report/gc_log.h"

struct readers {
    struct eventpipe_heap *heap;
    struct gc_log log;
    struct error *heap_error;
};

static struct error *take(void *context, const struct nettrace_event *event)
{
    struct readers *readers = context;
    if (!readers->heap_error)
        readers->heap_error = eventpipe_heap_take(readers->heap, event);
    return gc_log_take(&readers->log, event);
}

static struct error *take_fields(void *context, const struct nettrace_event *event)
{
    vec_each (field, &event->kind->fields) {
        struct cursor value = nettrace_field(event, field->name);
        nettrace_string(&value, context);
    }
    return NULL;
}

static uint64_t count_in_pieces(const uint8_t *data, size_t size, size_t piece)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    SCOPED(nettrace_destroy) struct nettrace *trace = nettrace_create(take_fields, &text);
    for (size_t at = 0; at < size; at += piece)
        ASSERT(fuzz_ok(nettrace_feed(trace, data + at, MIN(piece, size - at))));
    return nettrace_summary(trace)->events;
}

FUZZ_TARGET(nettrace)
{
    DEFER(graph_deinit) struct graph graph = {0};
    SCOPED(eventpipe_heap_destroy) struct eventpipe_heap *heap = eventpipe_heap_create(&graph);
    struct readers readers = {.heap = heap};
    SCOPED(nettrace_destroy) struct nettrace *trace = nettrace_create(take, &readers);
    bool whole = fuzz_ok(nettrace_feed(trace, data, size));
    const struct nettrace_summary *summary = nettrace_summary(trace);
    if (whole) {
        ASSERT(count_in_pieces(data, size, 1 + size / 7) == summary->events);
        gc_log_finish(&readers.log, summary);
        gc_log_write_text(fuzz_text(), &readers.log, true);
        gc_log_write_json(fuzz_text()->stream, &readers.log, NULL);
    }
    if (fuzz_ok(readers.heap_error) && whole && fuzz_ok(eventpipe_heap_finish(heap, summary)))
        fuzz_report_heap(&graph);
    gc_log_deinit(&readers.log);
}
