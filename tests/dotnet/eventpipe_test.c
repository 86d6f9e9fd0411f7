#include "dotnet/eventpipe.h"

#include <unistd.h>

#include "base/file.h"
#include "dotnet/eventpipe_heap.h"
#include "dotnet/eventpipe_snapshot.h"
#include "dotnet/gc_events.h"
#include "dotnet/ipc.h"
#include "dotnet/rundown.h"
#include "format/fast_serial.h"
#include "support/unit.h"

// Writes a stream as the runtime does.
struct stream {
    struct buffer bytes, block, payload;
    uint8_t skipped; // sequence numbers, before the next event
};

static void stream_deinit(struct stream *stream)
{
    buffer_deinit(&stream->bytes);
    buffer_deinit(&stream->block);
    buffer_deinit(&stream->payload);
}

static void put(struct stream *stream, uint64_t value, size_t size)
{
    ipc_put_number(&stream->payload, value, size);
}

static void put_text(struct stream *stream, const char *text)
{
    do
        put(stream, (uint8_t)*text, 2);
    while (*text++);
}

static void end_object(struct stream *stream, const char *type, struct buffer *content)
{
    struct buffer *bytes = &stream->bytes;
    buffer_append(bytes, "\5\5\1\2\0\0\0\2\0\0\0", 11);
    ipc_put_number(bytes, strlen(type), 4);
    buffer_printf(bytes, "%s\6", type);
    if (strcmp(type, "Trace")) {
        ipc_put_number(bytes, content->size, 4);
        ipc_put_number(bytes, 0, -bytes->size % 4);
    }
    buffer_append(bytes, content->data, content->size);
    buffer_putc(bytes, FAST_SERIAL_END);
    buffer_truncate(content, 0);
}

// Every event is of thread 7, at the trace's start, and has its id as its kind.
static void end_event(struct stream *stream, uint8_t kind)
{
    if (!stream->block.size)
        buffer_append(&stream->block, "\4\0\1\0", 4);
    const uint8_t header[] = {0x83, kind, stream->skipped, 7, 0, 0, (uint8_t)stream->payload.size};
    assert_true(stream->payload.size < 128);
    buffer_append(&stream->block, header, sizeof header);
    buffer_append(&stream->block, stream->payload.data, stream->payload.size);
    buffer_truncate(&stream->payload, 0);
    stream->skipped = 0;
}

static void begin_stream(struct stream *stream)
{
    static const char signature[] = "Nettrace" FAST_SERIAL_SIGNATURE;
    static const uint64_t trace[] = {0, 0, 0, 1000, 8, 0}; // date, clock, pointer size
    buffer_append(&stream->bytes, signature, sizeof signature - 1);
    buffer_append(&stream->block, trace, sizeof trace);
    end_object(stream, "Trace", &stream->block);
    for (unsigned id = GC_EVENT_END; id <= GC_EVENT_EDGES; id++) {
        put(stream, id, 4);
        put_text(stream, EVENTPIPE_RUNTIME);
        put(stream, id, 4);
        put_text(stream, "");
        put(stream, 0, 8); // keywords
        put(stream, 0, 8); // version and level
        put(stream, 0, 4); // fields
        end_event(stream, 0);
    }
    end_object(stream, "MetadataBlock", &stream->block);
}

static void begin_batch(struct stream *stream, uint32_t index)
{
    put(stream, index, 4);
    put(stream, 1, 4);
    put(stream, 0, 2);
}

static void put_node(struct stream *stream, uint32_t index)
{
    begin_batch(stream, index);
    const uint64_t node[] = {0x1000 + 24 * index, 24, 0xabc, 1};
    buffer_append(&stream->payload, node, sizeof node);
    end_event(stream, GC_EVENT_NODES);
}

static void put_edge(struct stream *stream, uint32_t index)
{
    begin_batch(stream, index);
    put(stream, 0x1000 + 24 * ((index + 1) % 3), 8);
    put(stream, 0, 4);
    end_event(stream, GC_EVENT_EDGES);
}

static void put_type(struct stream *stream)
{
    put(stream, 1, 6);
    put(stream, 0xabc, 8);
    put(stream, 0, 8); // module
    put(stream, 0, 8); // token and flags
    put(stream, 0, 1);
    put_text(stream, "Ring`1[Link]");
    put(stream, 0, 4);
    end_event(stream, GC_EVENT_TYPES);
}

enum fault {
    FAULT_NONE,
    FAULT_SEQUENCE_GAP,
    FAULT_LOSS_AT_THE_END,
    FAULT_BATCH_MISSING,
    FAULT_NO_END_MARK,
};

// A ring of three objects. Edges come now before their node and now after, and the type last.
static void write_walk(struct stream *stream, enum fault fault)
{
    begin_stream(stream);
    put_edge(stream, 0);
    put_node(stream, 0);
    stream->skipped = fault == FAULT_SEQUENCE_GAP ? 3 : 0;
    if (fault != FAULT_BATCH_MISSING)
        put_node(stream, 1);
    put_node(stream, 2);
    put_edge(stream, 1);
    put_edge(stream, 2);
    end_event(stream, GC_EVENT_END);
    put_node(stream, 0); // of a second walk
    put_type(stream);
    end_object(stream, "EventBlock", &stream->block);
    put(stream, 0, 8);
    put(stream, 1, 4);
    put(stream, 7, 8);
    put(stream, fault == FAULT_LOSS_AT_THE_END ? 11 : 8, 4);
    end_object(stream, "SPBlock", &stream->payload);
    if (fault != FAULT_NO_END_MARK)
        buffer_putc(&stream->bytes, FAST_SERIAL_NULL);
}

static struct error *read_in_pieces(const struct buffer *bytes, size_t piece, struct graph *graph)
{
    SCOPED(eventpipe_heap_destroy) struct eventpipe_heap *heap = eventpipe_heap_create(graph);
    SCOPED(nettrace_destroy) struct nettrace *trace = nettrace_create(eventpipe_heap_take, heap);
    for (size_t at = 0; at < bytes->size; at += piece)
        TRY(nettrace_feed(trace, bytes->data + at, MIN(piece, bytes->size - at)));
    return eventpipe_heap_finish(heap, nettrace_summary(trace));
}

TEST(a_walk_in_pieces_of_any_size)
{
    DEFER(stream_deinit) struct stream stream = {0};
    write_walk(&stream, FAULT_NONE);
    for (size_t piece = 1; piece < 2 * stream.bytes.size; piece = piece * 2 + 1) {
        DEFER(graph_deinit) struct graph graph = {0};
        assert_ok(read_in_pieces(&stream.bytes, piece, &graph));
        assert_int_equal(graph.count, 3);
        assert_memory_equal(graph.edges, ((uint32_t[]){1, 2, 0}), 3 * sizeof(uint32_t));
        assert_string_equal(graph_type_of(&graph, 0)->name, "Ring<Link>");
    }
}

TEST(any_loss_is_an_error)
{
    static const char *const messages[] = {
        [FAULT_SEQUENCE_GAP] = "lost 3 events",
        [FAULT_LOSS_AT_THE_END] = "lost 2 events",
        [FAULT_BATCH_MISSING] = "were lost",
        [FAULT_NO_END_MARK] = "broke off",
    };
    for (enum fault fault = FAULT_SEQUENCE_GAP; fault < COUNT_OF(messages); fault++) {
        DEFER(stream_deinit) struct stream stream = {0};
        DEFER(graph_deinit) struct graph graph = {0};
        write_walk(&stream, fault);
        assert_fails_with(read_in_pieces(&stream.bytes, 100, &graph), messages[fault]);
    }
}

TEST(a_damaged_byte_never_makes_a_smaller_heap)
{
    DEFER(stream_deinit) struct stream stream = {0};
    write_walk(&stream, FAULT_NONE);
    for (size_t i = 0; i < stream.bytes.size; i++) {
        stream.bytes.data[i] ^= (char)0xc1;
        DEFER(graph_deinit) struct graph graph = {0};
        SCOPED(error_free) struct error *err = read_in_pieces(&stream.bytes, 4096, &graph);
        assert_true(err || graph.count == 3);
        stream.bytes.data[i] ^= (char)0xc1;
    }
}

static struct error *read_block_for_reader(const char *type, char version)
{
    DEFER(stream_deinit) struct stream stream = {0};
    begin_stream(&stream);
    size_t start = stream.bytes.size;
    put(&stream, 0, 8);
    end_object(&stream, type, &stream.payload);
    stream.bytes.data[start + 7] = version;
    SCOPED(nettrace_destroy) struct nettrace *trace = nettrace_create(NULL, NULL);
    return nettrace_feed(trace, stream.bytes.data, stream.bytes.size);
}

TEST(each_type_of_block_has_its_own_versions)
{
    assert_ok(read_block_for_reader("StackBlock", 2));
    assert_fails_with(read_block_for_reader("StackBlock", 3), "newer");
    assert_ok(read_block_for_reader("FutureBlock", 9));
}

TEST(an_unknown_command_is_not_blamed_on_timing)
{
    static const char reply[] = "DOTNET_IPC_V1\0\x18\0\xff\xff\0\0\x85\x13\x13\x80";
    int ends[2];
    uint64_t value;
    assert_int_equal(pipe(ends), 0);
    assert_true(fd_write_all(ends[1], reply, sizeof reply - 1));
    assert_fails_with(ipc_receive(ends[0], 1, &value), "does not offer");
    close(ends[0]);
    close(ends[1]);
}

TEST(a_snapshot_that_may_not_fit_is_refused_unless_forced)
{
    struct eventpipe_plan plan = {
        .pid = INT32_MAX, .memory = 900 << 20, .headroom = 100 << 20, .limit = "its cgroup"};
    DEFER(graph_deinit) struct graph graph = {0};
    assert_fails_with(eventpipe_snapshot(&plan, false, &graph), "its cgroup leaves it 100 MB");
    assert_fails_with(eventpipe_snapshot(&plan, true, &graph), "there is no process");
}

TEST(a_method_compiled_during_a_trace_has_its_name_without_a_rundown)
{
    DEFER(stream_deinit) struct stream stream = {0};
    const uint64_t method[] = {1, 2, 0x1000}; // its id, its module's, its code
    buffer_append(&stream.payload, method, sizeof method);
    put(&stream, 0x80, 4);
    put(&stream, 0, 8); // token and flags
    put_text(&stream, "Shop.Cart");
    put_text(&stream, "Add");
    const struct nettrace_kind loaded = {.provider = EVENTPIPE_RUNTIME, .id = 143};
    const struct nettrace_event event = {
        .kind = &loaded, .payload = cursor_over(stream.payload.data, stream.payload.size)};
    DEFER(rundown_deinit) struct rundown rundown = {0};
    assert_false(rundown_take(&rundown, &event));
    assert_string_equal(rundown_frame(&rundown, 0x1040).function, "Shop.Cart.Add");
}

UNIT_TESTS(eventpipe, cmocka_unit_test(a_walk_in_pieces_of_any_size),
           cmocka_unit_test(each_type_of_block_has_its_own_versions),
           cmocka_unit_test(a_method_compiled_during_a_trace_has_its_name_without_a_rundown),
           cmocka_unit_test(an_unknown_command_is_not_blamed_on_timing),
           cmocka_unit_test(any_loss_is_an_error),
           cmocka_unit_test(a_damaged_byte_never_makes_a_smaller_heap),
           cmocka_unit_test(a_snapshot_that_may_not_fit_is_refused_unless_forced));
