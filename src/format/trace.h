// The trace file: a header, then checksummed, compressed chunks. See docs/trace-format.md.
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/map.h"
#include "base/registry.h"
#include "base/vec.h"

#define TRACE_MAGIC "\x89HCT\r\n\x1a\n"

enum {
    TRACE_VERSION = 1,
    TRACE_HEADER_SIZE = 16,
    CHUNK_HEADER_SIZE = 32,
    CHUNK_MAX_SIZE = 16 << 20,
    CHUNK_COMPRESSED = 1, // in a chunk's flags
    FILE_BLOCK_SIZE = 256 * 1024,
    FILE_BLOCK_BITS = 32, // a FILE_BLOCK chunk's key is the file's id above the block's number
};

enum chunk_type {
    CHUNK_FACTS = 1,  // "name=value" strings, each ended by a NUL
    CHUNK_FILE,       // key: its id, from 1. Its size as 8 bytes, then its path
    CHUNK_FILE_BLOCK, // part of its content
    CHUNK_IMAGE,      // records that start from nothing: at the beginning, and after each exec
    CHUNK_EVENTS,     // records that go on from the chunk before
    CHUNK_WAIT,      // a stop before a call that has not returned; counts only if no records follow
    CHUNK_FILE_PART, // a FILE_BLOCK with zeroes for the pages that a trimmed window does without
    CHUNK_REPEAT,    // stands for the earlier EVENTS chunk that has its key

    // Only in a ring that has not been finished. See format/trace_ring.h.
    CHUNK_RING = 16, // key: the limit on the trace's size
    CHUNK_KEYFRAME,  // records of a whole state; key: 1 if the records before do not lead to it
    CHUNK_FILE_USED, // key: the id of a file that the segment maps
};

struct chunk {
    enum chunk_type type;
    unsigned flags;
    uint64_t key, checksum;
    uint64_t offset; // of its payload
    uint32_t stored_size, size;
};

struct trace_file {
    const char *path;
    uint64_t size;
};

struct trace {
    char *path;
    struct mapped_file file;
    VEC(struct chunk) records;    // the IMAGE and EVENTS chunks, in order
    VEC(struct trace_file) files; // by id; [0] is unused
    struct map blocks;            // key → struct chunk
    struct map keyed;             // key → index in `records`
    string_vec facts;
    uint64_t identity;   // changes with any chunk
    bool cut_off;        // the recorder did not finish it
    uint64_t ring_limit; // 0 except while an unfinished ring is being opened
    struct arena arena;
};

// Turns an unfinished ring into a trace, which may take a replay.
struct ring_opener {
    struct error *(*open)(const char *path, struct mapped_file *out);
};
DECLARE_REGISTRY(ring_openers, struct ring_opener);

// Whether these bytes begin a recording: ours, or Microsoft's, which trace_adopt refuses.
bool trace_recognise(const uint8_t *data, size_t size);
// Takes the file over, and checks every chunk.
struct error *trace_adopt(struct mapped_file *file, const char *path, struct trace **out);
struct error *trace_open(const char *path, struct trace **out);
void trace_destroy(struct trace *trace);
DEFINE_SCOPED(trace_destroy, struct trace *)

// Replaces the content of `out`. Safe from any thread.
struct error *trace_read_chunk(const struct trace *trace, const struct chunk *chunk,
                               struct buffer *out);
const struct chunk *trace_file_block(const struct trace *trace, uint64_t file, uint64_t block);

const char *trace_fact(const struct trace *trace, const char *name); // the last value, or NULL
uint64_t trace_fact_number(const struct trace *trace, const char *name, uint64_t otherwise);
void trace_facts(const struct trace *trace, const char *name, string_vec *out); // every value

struct cursor trace_chunks(const struct mapped_file *file); // just after the header
// Checks and passes the next chunk of a file. The type is 0 where the whole chunks end.
struct error *chunk_next(struct cursor *c, struct chunk *out);
struct error *chunk_decode(const uint8_t *file, const struct chunk *chunk, struct buffer *out);

// Writing: appends the header, or a whole chunk, to `out`.
void trace_encode_header(struct buffer *out);
struct chunk_encoder *chunk_encoder_create(void);
void chunk_encoder_destroy(struct chunk_encoder *encoder);
// `level` is zstd's; 0 stores the data as it is.
void chunk_encode(struct chunk_encoder *encoder, enum chunk_type type, uint64_t key,
                  const void *data, size_t size, int level, struct buffer *out);
// The header alone, for data that is stored as it is and written from where it lies.
void chunk_encode_header(enum chunk_type type, uint64_t key, const void *data, size_t size,
                         uint8_t out[CHUNK_HEADER_SIZE]);
