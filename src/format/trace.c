#include "format/trace.h"

#include <inttypes.h>
#include <zstd.h>

#include "base/strings.h"

#define MICROSOFT_MAGIC "TTDLog"

enum {
    MAGIC_SIZE = sizeof TRACE_MAGIC - 1,
    CHECKED_HEADER_SIZE = CHUNK_HEADER_SIZE - 4,
};

static bool begins_with(const uint8_t *data, size_t size, const char *magic)
{
    return size >= strlen(magic) && memcmp(data, magic, strlen(magic)) == 0;
}

bool trace_recognise(const uint8_t *data, size_t size)
{
    return begins_with(data, size, TRACE_MAGIC) || begins_with(data, size, MICROSOFT_MAGIC);
}

static struct error *damaged(uint64_t offset, const char *what)
{
    return error_remedy(error_new("the trace is damaged at offset 0x%" PRIx64 ": %s", offset, what),
                        "copy it again from where it was recorded; `truncate -s %" PRIu64
                        "` on a copy keeps the part before the damage",
                        offset);
}

static struct error *check_header(const struct trace *trace, struct cursor *c)
{
    if (begins_with(c->data, c->size, MICROSOFT_MAGIC) ||
        (string_ends(trace->path, ".run") && !begins_with(c->data, c->size, TRACE_MAGIC)))
        return error_remedy(error_new("a Microsoft TTD recording (.run), whose format is closed"),
                            "open it in WinDbg, or record the Linux build with `hindcast record`");
    if (!begins_with(c->data, c->size, TRACE_MAGIC))
        return error_remedy(error_new("not a Hindcast trace"),
                            "make one with `hindcast record -o app.hct -- PROGRAM`");
    cursor_seek(c, MAGIC_SIZE);
    uint32_t version = cursor_le32(c);
    cursor_seek(c, TRACE_HEADER_SIZE);
    if (c->failed || !version)
        return damaged(0, "its header is incomplete");
    if (version > TRACE_VERSION)
        return error_remedy(error_new("the trace has the newer format version %" PRIu32
                                      "; this Hindcast reads up to %d",
                                      version, TRACE_VERSION),
                            "upgrade Hindcast");
    return NULL;
}

struct error *chunk_decode(const uint8_t *file, const struct chunk *chunk, struct buffer *out)
{
    const uint8_t *stored = file + chunk->offset;
    buffer_truncate(out, 0);
    void *data = buffer_extend(out, chunk->size);
    if (!(chunk->flags & CHUNK_COMPRESSED))
        memcpy(data, stored, chunk->size);
    else if (ZSTD_decompress(data, chunk->size, stored, chunk->stored_size) != chunk->size)
        return damaged(chunk->offset - CHUNK_HEADER_SIZE, "a chunk does not decompress");
    return NULL;
}

struct error *trace_read_chunk(const struct trace *trace, const struct chunk *chunk,
                               struct buffer *out)
{
    return chunk_decode(trace->file.data, chunk, out);
}

static struct error *add_facts(struct trace *trace, const struct chunk *chunk)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    TRY(trace_read_chunk(trace, chunk, &text));
    for (size_t at = 0; at < text.size; at += strlen(text.data + at) + 1)
        vec_push(&trace->facts, arena_strdup(&trace->arena, text.data + at));
    return NULL;
}

static struct error *add_file(struct trace *trace, const struct chunk *chunk)
{
    DEFER(buffer_deinit) struct buffer data = {0};
    TRY(trace_read_chunk(trace, chunk, &data));
    struct cursor c = cursor_over(data.data, data.size);
    uint64_t size = cursor_le64(&c);
    if (c.failed || chunk->key != trace->files.count || size >> 48)
        return damaged(chunk->offset - CHUNK_HEADER_SIZE, "a file's description makes no sense");
    vec_push(&trace->files,
             (struct trace_file){arena_strdup(&trace->arena, data.data + c.pos), size});
    return NULL;
}

static struct error *add_repeat(struct trace *trace, const struct chunk *chunk)
{
    const union map_value *index = map_find(&trace->keyed, chunk->key);
    if (!index)
        return damaged(chunk->offset - CHUNK_HEADER_SIZE, "a chunk repeats one that is not there");
    struct chunk original = trace->records.items[index->number];
    vec_push(&trace->records, original);
    return NULL;
}

static struct error *add_chunk(struct trace *trace, const struct chunk *chunk)
{
    uint64_t file = chunk->key >> FILE_BLOCK_BITS;
    switch (chunk->type) {
    case CHUNK_FACTS:
        return add_facts(trace, chunk);
    case CHUNK_FILE:
        return add_file(trace, chunk);
    case CHUNK_FILE_BLOCK:
    case CHUNK_FILE_PART:
        if (file >= trace->files.count || chunk->size > FILE_BLOCK_SIZE)
            return damaged(chunk->offset - CHUNK_HEADER_SIZE, "a block belongs to no file");
        map_slot(&trace->blocks, chunk->key)->pointer =
            arena_copy(&trace->arena, chunk, sizeof *chunk);
        return NULL;
    case CHUNK_IMAGE:
    case CHUNK_EVENTS:
        if (chunk->type == CHUNK_EVENTS && chunk->key)
            map_slot(&trace->keyed, chunk->key)->number = trace->records.count;
        vec_push(&trace->records, *chunk);
        return NULL;
    case CHUNK_REPEAT:
        return add_repeat(trace, chunk);
    case CHUNK_RING:
        if (chunk->offset == TRACE_HEADER_SIZE + CHUNK_HEADER_SIZE)
            trace->ring_limit = chunk->key;
        return NULL;
    default: // added by a later release that kept the version, so it is not needed
        return NULL;
    }
}

// A machine that crashed may have extended the file without writing it.
static bool only_zeroes_from(const struct cursor *c, size_t offset)
{
    for (; offset < c->size; offset++)
        if (c->data[offset])
            return false;
    return true;
}

struct cursor trace_chunks(const struct mapped_file *file)
{
    struct cursor c = cursor_over(file->data, file->size);
    cursor_seek(&c, TRACE_HEADER_SIZE);
    return c;
}

struct error *chunk_next(struct cursor *c, struct chunk *out)
{
    *out = (struct chunk){0};
    if (cursor_left(c) < CHUNK_HEADER_SIZE)
        return NULL;
    size_t start = c->pos;
    struct chunk chunk = {.type = cursor_le16(c)};
    chunk.flags = cursor_le16(c);
    chunk.stored_size = cursor_le32(c);
    chunk.key = cursor_le64(c);
    chunk.checksum = cursor_le64(c);
    chunk.size = cursor_le32(c);
    if (cursor_le32(c) != (uint32_t)hash_bytes(c->data + start, CHECKED_HEADER_SIZE) || !chunk.type)
        return only_zeroes_from(c, start) ? NULL : damaged(start, "a chunk's header is wrong");
    if (chunk.size > CHUNK_MAX_SIZE ||
        (!(chunk.flags & CHUNK_COMPRESSED) && chunk.size != chunk.stored_size))
        return damaged(start, "a chunk's size is impossible");
    chunk.offset = c->pos;
    const uint8_t *stored = cursor_bytes(c, chunk.stored_size);
    if (!stored)
        return NULL;
    if (hash_bytes(stored, chunk.stored_size) != chunk.checksum)
        return damaged(start, "a chunk's checksum is wrong");
    *out = chunk;
    return NULL;
}

static struct error *read_chunks(struct trace *trace, struct cursor *c)
{
    for (struct chunk chunk, wait = {0};;) {
        TRY(chunk_next(c, &chunk));
        if (!chunk.type && wait.type == CHUNK_WAIT)
            vec_push(&trace->records, wait)->type = CHUNK_EVENTS;
        if (!chunk.type)
            return NULL;
        if (chunk.type == CHUNK_WAIT || chunk.type == CHUNK_IMAGE || chunk.type == CHUNK_EVENTS)
            wait = chunk;
        trace->identity = trace->identity * 31 + chunk.checksum;
        TRY(add_chunk(trace, &chunk));
    }
}

static struct error *open_ring(const char *path, struct trace **out)
{
    registry_each (opener, ring_openers) {
        struct mapped_file finished;
        TRY(opener->open(path, &finished));
        return trace_adopt(&finished, path, out);
    }
    return error_remedy(error_new("the ring has not been finished"),
                        "run `hindcast info` on it where it was recorded");
}

struct error *trace_adopt(struct mapped_file *file, const char *path, struct trace **out)
{
    SCOPED(trace_destroy) struct trace *trace = xcalloc(1, sizeof *trace);
    trace->path = xstrdup(path);
    trace->file = *file;
    *file = (struct mapped_file){0};
    vec_push(&trace->files, (struct trace_file){.path = ""});
    struct cursor c = cursor_over(trace->file.data, trace->file.size);
    TRY(check_header(trace, &c));
    TRY(read_chunks(trace, &c));
    if (trace->ring_limit)
        return open_ring(path, out);
    trace->cut_off = !trace_fact(trace, "end");
    if (!trace->records.count && !trace->cut_off)
        return error_remedy(error_new("nothing was recorded: %s", trace_fact(trace, "end")),
                            "see the log beside it; with --manual or --module, no interval began");
    if (trace->records.count < 2 || trace->records.items[0].type != CHUNK_IMAGE)
        return error_remedy(error_new("the trace was cut off before the program's first state"),
                            "record again, or copy the file again if the copy was interrupted");
    *out = TAKE(trace);
    return NULL;
}

struct error *trace_open(const char *path, struct trace **out)
{
    struct mapped_file file;
    TRY(error_remedy(mapped_file_open(path, &file), "name a trace that `hindcast record` wrote"));
    return error_wrap(trace_adopt(&file, path, out), "%s", path);
}

void trace_destroy(struct trace *trace)
{
    if (!trace)
        return;
    free(trace->path);
    mapped_file_close(&trace->file);
    vec_deinit(&trace->records);
    vec_deinit(&trace->files);
    vec_deinit(&trace->facts);
    map_deinit(&trace->blocks);
    map_deinit(&trace->keyed);
    arena_deinit(&trace->arena);
    free(trace);
}

const struct chunk *trace_file_block(const struct trace *trace, uint64_t file, uint64_t block)
{
    return map_get(&trace->blocks, file << FILE_BLOCK_BITS | block);
}

void trace_facts(const struct trace *trace, const char *name, string_vec *out)
{
    size_t length = strlen(name);
    vec_each (fact, &trace->facts)
        if (string_starts(*fact, name) && (*fact)[length] == '=')
            vec_push(out, *fact + length + 1);
}

const char *trace_fact(const struct trace *trace, const char *name)
{
    DEFER(vec_deinit) string_vec values = {0};
    trace_facts(trace, name, &values);
    return values.count ? *vec_last(&values) : NULL;
}

uint64_t trace_fact_number(const struct trace *trace, const char *name, uint64_t otherwise)
{
    const char *text = trace_fact(trace, name);
    uint64_t number;
    return text && string_to_u64(text, &number) ? number : otherwise;
}

void trace_encode_header(struct buffer *out)
{
    uint64_t version = htole64(TRACE_VERSION);
    buffer_append(out, TRACE_MAGIC, MAGIC_SIZE);
    buffer_append(out, &version, sizeof version);
}

struct chunk_encoder *chunk_encoder_create(void)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    ASSERT(context);
    return (struct chunk_encoder *)context;
}

void chunk_encoder_destroy(struct chunk_encoder *encoder)
{
    ZSTD_freeCCtx((ZSTD_CCtx *)encoder);
}

static void put_header(uint8_t *out, const struct chunk *chunk, const void *stored)
{
    struct {
        uint16_t type, flags;
        uint32_t stored_size;
        uint64_t key, checksum;
        uint32_t size, header_checksum;
    } header = {htole16((uint16_t)chunk->type),
                htole16((uint16_t)chunk->flags),
                htole32(chunk->stored_size),
                htole64(chunk->key),
                htole64(hash_bytes(stored, chunk->stored_size)),
                htole32(chunk->size),
                0};
    header.header_checksum = htole32((uint32_t)hash_bytes(&header, CHECKED_HEADER_SIZE));
    memcpy(out, &header, CHUNK_HEADER_SIZE);
}

void chunk_encode_header(enum chunk_type type, uint64_t key, const void *data, size_t size,
                         uint8_t out[CHUNK_HEADER_SIZE])
{
    ASSERT(size <= CHUNK_MAX_SIZE);
    put_header(out, &(struct chunk){type, 0, key, 0, 0, (uint32_t)size, (uint32_t)size}, data);
}

void chunk_encode(struct chunk_encoder *encoder, enum chunk_type type, uint64_t key,
                  const void *data, size_t size, int level, struct buffer *out)
{
    ASSERT(size <= CHUNK_MAX_SIZE);
    size_t start = out->size;
    uint8_t *header = buffer_extend(out, CHUNK_HEADER_SIZE + size);
    uint8_t *stored = header + CHUNK_HEADER_SIZE;
    struct chunk chunk = {type, 0, key, 0, 0, (uint32_t)size, (uint32_t)size};
    size_t packed =
        level ? ZSTD_compressCCtx((ZSTD_CCtx *)encoder, stored, size, data, size, level) : 0;
    if (level && !ZSTD_isError(packed)) {
        chunk.flags = CHUNK_COMPRESSED;
        chunk.stored_size = (uint32_t)packed;
    } else if (size) {
        memcpy(stored, data, size);
    }
    put_header(header, &chunk, stored);
    buffer_truncate(out, start + CHUNK_HEADER_SIZE + chunk.stored_size);
}
