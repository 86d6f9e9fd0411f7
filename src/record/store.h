// Where the writer's chunks go: a file that may have a limit, or a ring. Watches the free space.
#pragma once

#include "format/trace.h"
#include "record/record.h"

struct store_status {
    uint64_t size;      // of the trace, or of a ring's history
    uint64_t written;   // in all, so it tells the rate
    uint64_t base_size; // of a ring's pages and files
    uint64_t held_ns;   // how far back the recording reaches
};

struct store;

struct error *store_create(const struct record_options *options, struct store **out);
void store_destroy(struct store *store);

// Once it has failed or is full, it takes only facts.
void store_write(struct store *store, enum chunk_type type, uint64_t key, const void *data,
                 size_t size, int level);
// About how many bytes of log a ring takes before it wants a keyframe; 0 if there is no telling.
uint64_t store_log_until_keyframe(struct store *store);
struct error *store_finish(struct store *store); // reaching the limit is no error
struct ring *store_ring(struct store *store);

// From any thread.
const struct error *store_failure(struct store *store);
struct store_status store_status(struct store *store);
