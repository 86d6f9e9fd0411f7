// Writes the trace, on a thread of its own, so that compressing never delays a translation.
#pragma once

#include "format/trace.h"
#include "record/record.h"
#include "record/store.h"
#include "runtime/record/shared.h"

struct writer;

struct error *writer_create(const struct record_options *options, struct writer **out);
// Writes what is still queued, and makes one file of a ring. Reports the first write that failed.
struct error *writer_finish(struct writer *writer);
void writer_destroy(struct writer *writer);

// Chunks reach the file in the order given, and before any record that is logged afterwards.
void writer_add(struct writer *writer, enum chunk_type type, uint64_t key, struct buffer *data);
// Blocks of a file, read when their turn comes. Takes over `fd`.
void writer_add_blocks(struct writer *writer, int fd, uint64_t file, uint64_t first, uint64_t end);

// Drains this log from now on; NULL first drains the last one to its end.
void writer_follow(struct writer *writer, struct record_control *shared, const uint8_t *log);

// Keeps what is logged in memory for now, so that chunks that are added meanwhile go before it.
void writer_hold_log(struct writer *writer);
// Unless it is `wanted`, that and the rest of this log are dropped.
void writer_release_log(struct writer *writer, bool wanted);

// Why it has stopped writing, or NULL. The trace is whole up to there.
const struct error *writer_failure(struct writer *writer);

struct store_status writer_status(struct writer *writer); // from any thread
// NULL without --ring. For use only between writer_follow(NULL) and the next chunk.
struct ring *writer_ring(struct writer *writer);
