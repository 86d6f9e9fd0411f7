// A recording's chunks and records, then its index, then a position as typed. Nothing is replayed.
// The checksums are put right first, or no damage would get past them.
#include <xxhash.h>

#include "fuzz/fuzz.h"
#include "replay/keyframe.h"
#include "replay/position_text.h"
#include "replay/written.h"
#include "report/trace_info.h"

// Takes the records that would rebuild a process, and starts none.
STAND_IN(struct error *, engine_start_keyframe, struct engine *engine,
         const struct restart *restart)
{
    DEFER(buffer_deinit) struct buffer records = {0};
    do
        TRY(restart->next(restart->context, &records));
    while (records.size);
    return NULL;
}

// A chunk is compressed if its flag says so, and must come back as it was.
static void seal_trace(struct cursor c, struct buffer *out)
{
    static struct chunk_encoder *encoder;
    encoder = encoder ? encoder : chunk_encoder_create();
    buffer_append(out, c.data, MIN(c.size, TRACE_HEADER_SIZE));
    cursor_seek(&c, TRACE_HEADER_SIZE);
    while (cursor_left(&c)) {
        struct cursor header = cursor_take(&c, CHUNK_HEADER_SIZE);
        uint16_t type = cursor_le16(&header), flags = cursor_le16(&header);
        struct cursor payload = cursor_take(&c, cursor_le32(&header));
        if (c.failed || !type || type == CHUNK_RING) // a ring leads to a folder and a replay
            return;
        size_t start = out->size;
        chunk_encode(encoder, type, cursor_le64(&header), payload.data, payload.size,
                     flags & CHUNK_COMPRESSED, out);
        struct cursor written = cursor_over(out->data, out->size);
        cursor_seek(&written, start);
        struct chunk chunk;
        DEFER(buffer_deinit) struct buffer back = {0};
        ASSERT(!chunk_next(&written, &chunk) && !chunk_decode(written.data, &chunk, &back));
        ASSERT(back.size == payload.size && !memcmp(back.data, payload.data, back.size));
    }
}

static void read_index(const struct trace_history *history, struct cursor part)
{
    if (cursor_left(&part) < sizeof(struct index_header))
        return;
    DEFER(buffer_deinit) struct buffer sealed = {0};
    buffer_append(&sealed, part.data, part.size);
    memcpy(sealed.data + offsetof(struct index_header, trace_identity), &history->trace->identity,
           sizeof history->trace->identity);
    uint64_t checksum = XXH3_64bits(sealed.data, sealed.size);
    buffer_append(&sealed, &checksum, sizeof checksum);
    fuzz_offer("*" INDEX_SUFFIX, sealed.data, sealed.size);

    DEFER(index_close) struct trace_index index;
    index_open(history, &index);
    text_print(fuzz_text(), "index: %s\n", index_state_name(index.state));
    struct engine engine = {0};
    const struct search search = {&(struct watch){0x1000, 0x1008, ACCESS_WRITE}, 1};
    for (size_t i = 0; i < index.keyframes.count; i++) {
        written_may_hit(&index, i, &search);
        fuzz_ok(keyframe_restore(history, &index, i, &engine));
    }
    string_map_deinit(&engine.strings);
}

static void look_at(const struct trace_history *history, const char *text)
{
    struct position position;
    if (!fuzz_ok(position_parse(history, text, &position)))
        return;
    uint64_t sequence = position.sequence;
    text_print(fuzz_text(), "%s %f %s %s\n", position_format(position).text,
               position_percent(history, position), history_thread_at(history, sequence)->name,
               time_format(history_time_at(history, sequence)).text);
    history_sequence_at_cost(history, history_cost_at(history, sequence));
    history_signal_at(history, sequence);
}

static void describe(const struct trace *trace)
{
    DEFER(trace_summary_deinit) struct trace_summary summary = {0};
    if (!fuzz_ok(trace_summarise(trace, &summary)))
        return;
    trace_info_text(fuzz_text(), &summary, false);
    struct json json = fuzz_json_begin();
    trace_info_json(&json, &summary);
    fuzz_json_end(&json);
}

FUZZ_TARGET(trace)
{
    struct cursor input = cursor_over(data, size);
    DEFER(buffer_deinit) struct buffer sealed = {0};
    seal_trace(fuzz_part(&input), &sealed);
    fuzz_offer("input.hct", sealed.data, sealed.size);
    SCOPED(trace_destroy) struct trace *trace = NULL;
    if (!fuzz_ok(trace_open("input.hct", &trace)))
        return;
    describe(trace);
    DEFER(trace_history_deinit) struct trace_history history = {0};
    if (!fuzz_ok(trace_history_read(trace, &history)))
        return;
    read_index(&history, fuzz_part(&input));
    struct cursor typed = fuzz_part(&input);
    SCOPED(free) char *position = fuzz_string(typed.data, cursor_left(&typed));
    look_at(&history, position);
    look_at(&history, "50%");
}
