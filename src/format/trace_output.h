// Writes a trace to a descriptor, in whole chunks and within a limit.
#pragma once

#include "format/trace.h"
#include "format/trace_record.h"

enum {
    USUAL_CHUNK_SIZE = 1 << 20,
    SHARED_PIECE = 64 << 10, // images share memory in chunks that are cut at these addresses
    LEVEL_USUAL = 1,         // zstd's levels
    LEVEL_HURRIED = -5,
};

// After a chunk that did not fit or could not be written, nothing more is.
struct trace_output {
    int fd; // the caller's
    uint64_t size, limit;
    int failure; // an errno, or 0
    bool full;
    int level; // for records
    struct chunk_encoder *encoder;
    struct buffer encoded, records;
    enum chunk_type records_type; // CHUNK_IMAGE lasts for one chunk; CHUNK_EVENTS follows
    uint64_t records_key;
    struct map keys; // of the EVENTS chunks so far
};

// Writes the header. An output that has been used keeps its buffers.
void trace_output_start(struct trace_output *out, int fd, uint64_t limit);
struct error *trace_output_restart(struct trace_output *out, const char *path); // empties its file
void trace_output_deinit(struct trace_output *out);

// These return whether all is well so far. A level of 0 stores the data as it is.
// An EVENTS chunk whose key, unless 0, has come before is written as a REPEAT.
bool trace_output_chunk(struct trace_output *out, enum chunk_type type, uint64_t key,
                        const void *data, size_t size, int level);
bool trace_output_copy(struct trace_output *out, const uint8_t *file, const struct chunk *chunk);
bool trace_output_flush(struct trace_output *out);       // the records that have been gathered
bool trace_output_flush_piece(struct trace_output *out); // the same, keyed by their content
// Every whole chunk of a file but its CHUNK_RING. The error is about that file.
struct error *trace_output_copy_all(struct trace_output *out, const struct mapped_file *file);

void trace_output_record(struct trace_output *out, enum record_kind kind, size_t count,
                         const uint64_t *fields, const void *data, size_t size);
void trace_output_copy_record(struct trace_output *out, const struct record *record);
void trace_output_records(struct trace_output *out, const void *whole_records, size_t size);
void trace_output_fact(struct trace_output *out, const char *format, ...) PRINTF_LIKE(2, 3);

// Why a write failed, or NULL. Being full is no error.
struct error *trace_output_error(const struct trace_output *out, const char *path);

void record_append(struct buffer *out, enum record_kind kind, size_t count, const uint64_t *fields,
                   const void *data, size_t size);
