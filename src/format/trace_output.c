#include "format/trace_output.h"

#include <errno.h>
#include <unistd.h>

static bool is_well(const struct trace_output *out)
{
    return !out->failure && !out->full;
}

static bool append(struct trace_output *out, const void *head, size_t head_size, const void *rest,
                   size_t rest_size)
{
    out->full |= out->size + head_size + rest_size > out->limit;
    if (!is_well(out))
        return false;
    if (fd_write_all(out->fd, head, head_size) && fd_write_all(out->fd, rest, rest_size)) {
        out->size += head_size + rest_size;
        return true;
    }
    out->failure = errno;
    if (ftruncate(out->fd, (off_t)out->size) == 0) // readers skip a torn chunk anyway
        lseek(out->fd, 0, SEEK_END);
    return false;
}

void trace_output_start(struct trace_output *out, int fd, uint64_t limit)
{
    map_deinit(&out->keys);
    *out = (struct trace_output){
        .fd = fd,
        .limit = limit,
        .level = LEVEL_USUAL,
        .encoder = out->encoder ? out->encoder : chunk_encoder_create(),
        .encoded = out->encoded,
        .records = out->records,
        .records_type = CHUNK_IMAGE,
    };
    buffer_truncate(&out->records, 0);
    buffer_truncate(&out->encoded, 0);
    trace_encode_header(&out->encoded);
    append(out, out->encoded.data, out->encoded.size, NULL, 0);
}

struct error *trace_output_restart(struct trace_output *out, const char *path)
{
    if (out->size && (ftruncate(out->fd, 0) || lseek(out->fd, 0, SEEK_SET)))
        return error_remedy(error_errno("cannot write %s", path), "name an ordinary file");
    trace_output_start(out, out->fd, out->limit);
    return NULL;
}

void trace_output_deinit(struct trace_output *out)
{
    chunk_encoder_destroy(TAKE(out->encoder));
    buffer_deinit(&out->encoded);
    buffer_deinit(&out->records);
    map_deinit(&out->keys);
}

bool trace_output_chunk(struct trace_output *out, enum chunk_type type, uint64_t key,
                        const void *data, size_t size, int level)
{
    if (!is_well(out))
        return false;
    if (type == CHUNK_EVENTS && key && map_slot(&out->keys, key)->number++)
        return trace_output_chunk(out, CHUNK_REPEAT, key, "", 0, 0);
    if (!level) {
        uint8_t header[CHUNK_HEADER_SIZE];
        chunk_encode_header(type, key, data, size, header);
        return append(out, header, sizeof header, data, size);
    }
    buffer_truncate(&out->encoded, 0);
    chunk_encode(out->encoder, type, key, data, size, level, &out->encoded);
    return append(out, out->encoded.data, out->encoded.size, NULL, 0);
}

bool trace_output_copy(struct trace_output *out, const uint8_t *file, const struct chunk *chunk)
{
    return append(out, file + chunk->offset - CHUNK_HEADER_SIZE,
                  CHUNK_HEADER_SIZE + chunk->stored_size, NULL, 0);
}

struct error *trace_output_copy_all(struct trace_output *out, const struct mapped_file *file)
{
    struct cursor c = trace_chunks(file);
    for (struct chunk chunk;;) {
        TRY(chunk_next(&c, &chunk));
        if (!chunk.type ||
            (chunk.type != CHUNK_RING && !trace_output_copy(out, file->data, &chunk)))
            return NULL;
    }
}

bool trace_output_flush(struct trace_output *out)
{
    if (out->records.size) {
        trace_output_chunk(out, out->records_type, out->records_key, out->records.data,
                           out->records.size, out->level);
        if (out->records_type == CHUNK_IMAGE)
            out->records_type = CHUNK_EVENTS;
        buffer_truncate(&out->records, 0);
    }
    return is_well(out);
}

bool trace_output_flush_piece(struct trace_output *out)
{
    if (out->records_type == CHUNK_EVENTS)
        out->records_key = hash_bytes(out->records.data, out->records.size);
    trace_output_flush(out);
    out->records_key = 0;
    return is_well(out);
}

void record_append(struct buffer *out, enum record_kind kind, size_t count, const uint64_t *fields,
                   const void *data, size_t size)
{
    uint8_t head[RECORD_MAX_HEAD];
    buffer_append(out, head, record_put_head(head, kind, count, fields, size) - head);
    buffer_append(out, data, size);
}

void trace_output_record(struct trace_output *out, enum record_kind kind, size_t count,
                         const uint64_t *fields, const void *data, size_t size)
{
    record_append(&out->records, kind, count, fields, data, size);
    if (out->records.size >= USUAL_CHUNK_SIZE)
        trace_output_flush(out);
}

void trace_output_copy_record(struct trace_output *out, const struct record *record)
{
    size_t count = RECORD_MAX_FIELDS;
    while (count && !record->field[count - 1])
        count--;
    trace_output_record(out, record->kind, count, record->field, record->data, record->size);
}

void trace_output_records(struct trace_output *out, const void *whole_records, size_t size)
{
    if (out->records.size + size > USUAL_CHUNK_SIZE)
        trace_output_flush(out);
    buffer_append(&out->records, whole_records, size);
}

void trace_output_fact(struct trace_output *out, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer fact = {0};
    BUFFER_FORMAT_ARGUMENTS(&fact, format);
    trace_output_chunk(out, CHUNK_FACTS, 0, fact.data, fact.size + 1, 0);
}

struct error *trace_output_error(const struct trace_output *out, const char *path)
{
    if (!out->failure)
        return NULL;
    errno = out->failure;
    return error_remedy(error_errno("cannot write %s", path),
                        "free some space, or write to another file system");
}
