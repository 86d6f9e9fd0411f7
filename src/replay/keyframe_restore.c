// Turns a keyframe into the records of an image. Each page comes from the newest keyframe that
// has it, else from the trace's own image.
#include <string.h>

#include "replay/keyframe.h"

enum {
    BATCH_SIZE = 2 << 20,
};

enum stage {
    STAGE_MAPPINGS,
    STAGE_KEYFRAMES,
    STAGE_IMAGE,
    STAGE_THREADS,
};

struct rebuilder {
    const struct trace_history *history;
    const struct trace_index *index;
    const struct history_image *image;
    const struct keyframe *keyframe;
    struct process_state state;
    ZSTD_DCtx *decompressor;

    enum stage stage;
    struct map done;      // pages
    size_t layers_left;   // keyframes whose entries have not been loaded
    size_t chunk;         // the image's next
    struct buffer source; // entries, a chunk, or the threads
    size_t taken;         // of that
    struct page_reader pages;
};

static void rebuilder_deinit(struct rebuilder *rebuilder)
{
    process_state_deinit(&rebuilder->state);
    ZSTD_freeDCtx(rebuilder->decompressor);
    map_deinit(&rebuilder->done);
    buffer_deinit(&rebuilder->source);
    page_reader_deinit(&rebuilder->pages);
}

static struct error *read_blob(struct rebuilder *rebuilder, uint64_t offset, struct buffer *out)
{
    return blob_read(&rebuilder->index->file, rebuilder->decompressor, offset, out);
}

static void put_mappings(struct rebuilder *rebuilder, struct buffer *out)
{
    const struct process_state *state = &rebuilder->state;
    if (!rebuilder->taken)
        record_append(out, RECORD_IMAGE, FIELDS(state->clock), NULL, 0);
    while (rebuilder->taken < state->mappings.count && out->size < BATCH_SIZE) {
        const struct traced_mapping *mapping = &state->mappings.items[rebuilder->taken++];
        record_append(out, RECORD_MAP,
                      FIELDS(mapping->start, mapping->end - mapping->start, mapping->flags,
                             mapping->file, mapping->offset),
                      NULL, 0);
    }
    if (rebuilder->taken == state->mappings.count) {
        rebuilder->taken = 0;
        rebuilder->stage = STAGE_KEYFRAMES;
    }
}

static struct error *put_page(struct rebuilder *rebuilder, struct buffer *out)
{
    struct page_entry entry;
    memcpy(&entry, rebuilder->source.data + rebuilder->taken, sizeof entry);
    rebuilder->taken += sizeof entry;
    if (map_slot(&rebuilder->done, entry.address)->number++ || !entry.place)
        return NULL;
    uint8_t page[GUEST_PAGE];
    TRY(stored_page_read(&rebuilder->pages, &entry, page));
    record_append(out, RECORD_WRITE, FIELDS(entry.address, WRITE_OF_IMAGE), page, GUEST_PAGE);
    return NULL;
}

static struct error *put_from_keyframes(struct rebuilder *rebuilder, struct buffer *out)
{
    if (rebuilder->source.size - rebuilder->taken >= sizeof(struct page_entry))
        return put_page(rebuilder, out);
    const struct keyframe *layers = rebuilder->index->keyframes.items;
    rebuilder->taken = 0;
    if (rebuilder->layers_left &&
        layers[rebuilder->layers_left - 1].sequence > rebuilder->image->first)
        return read_blob(rebuilder, layers[--rebuilder->layers_left].pages, &rebuilder->source);
    buffer_truncate(&rebuilder->source, 0);
    rebuilder->stage = STAGE_IMAGE;
    return NULL;
}

// Returns false at the end of `source`.
static bool take_record(struct rebuilder *rebuilder, struct record *record)
{
    const uint8_t *start = (const uint8_t *)rebuilder->source.data;
    const uint8_t *next =
        start ? record_get(start + rebuilder->taken, start + rebuilder->source.size, record) : NULL;
    if (next)
        rebuilder->taken = next - start;
    return next != NULL;
}

static struct error *put_from_image(struct rebuilder *rebuilder, struct buffer *out)
{
    const struct trace *trace = rebuilder->history->trace;
    struct record record;
    bool more = take_record(rebuilder, &record);
    if (!more && rebuilder->chunk < trace->records.count) {
        rebuilder->taken = 0;
        return trace_read_chunk(trace, &trace->records.items[rebuilder->chunk++],
                                &rebuilder->source);
    }
    if (!more || record_is_stop(record.kind)) {
        rebuilder->stage = STAGE_THREADS;
        rebuilder->taken = 0;
        return read_blob(rebuilder, rebuilder->keyframe->threads, &rebuilder->source);
    }
    for (size_t at = 0, part; record.kind == RECORD_WRITE && at < record.size; at += part) {
        uint64_t address = record.field[0] + at;
        part = MIN(record.size - at, GUEST_PAGE - address % GUEST_PAGE);
        if (!map_find(&rebuilder->done, page_down(address)))
            record_append(out, RECORD_WRITE, FIELDS(address, WRITE_OF_IMAGE), record.data + at,
                          part);
    }
    return NULL;
}

static struct error *next_records(void *context, struct buffer *out)
{
    struct rebuilder *rebuilder = context;
    buffer_truncate(out, 0);
    for (struct record record; out->size < BATCH_SIZE;) {
        if (rebuilder->stage == STAGE_MAPPINGS)
            put_mappings(rebuilder, out);
        else if (rebuilder->stage == STAGE_KEYFRAMES)
            TRY(put_from_keyframes(rebuilder, out));
        else if (rebuilder->stage == STAGE_IMAGE)
            TRY(put_from_image(rebuilder, out));
        else if (!take_record(rebuilder, &record))
            break;
        else if (record_is_stop(record.kind) || record.size > RECORD_MAX_DATA)
            return damaged_index();
        else
            record_append(out, record.kind, 2, record.field, record.data, record.size);
    }
    return NULL;
}

struct error *keyframe_restore(const struct trace_history *history, const struct trace_index *index,
                               size_t number, struct engine *engine)
{
    const struct keyframe *keyframe = &index->keyframes.items[number];
    const struct history_image *image = history_image_at(history, keyframe->sequence);
    DEFER(rebuilder_deinit)
    struct rebuilder rebuilder = {.history = history,
                                  .index = index,
                                  .image = image,
                                  .keyframe = keyframe,
                                  .state = {.strings = &engine->strings},
                                  .decompressor = ZSTD_createDCtx(),
                                  .pages = {.file = &index->file},
                                  .layers_left = number + 1,
                                  .chunk = image->chunk};
    TRY(history_state_at(history, keyframe->chunk, keyframe->offset, &rebuilder.state));
    if (rebuilder.state.clock > keyframe->sequence)
        return damaged_index();
    return engine_start_keyframe(
        engine, &(struct restart){keyframe->sequence, image->chunk, keyframe->chunk,
                                  keyframe->offset, &rebuilder.state, next_records, &rebuilder});
}
