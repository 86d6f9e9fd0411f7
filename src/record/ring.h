// Keeps the newest history in the folder that format/trace_ring.h describes.
#pragma once

#include "format/trace_ring.h"
#include "record/store.h"
#include "replay/state.h"

struct ring;

struct error *ring_create(const char *trace_path, uint64_t limit, bool overwrite,
                          struct ring **out);
void ring_destroy(struct ring *ring); // removes a folder that never got a segment
DEFINE_SCOPED(ring_destroy, struct ring *)

// An IMAGE or KEYFRAME chunk begins a segment, whose keyframe ends with the first RECORD_TIME.
struct error *ring_write(struct ring *ring, enum chunk_type type, uint64_t key, const void *data,
                         size_t size, int level);

uint64_t ring_least_interval(uint64_t limit);              // bytes of history between keyframes
uint64_t ring_log_until_keyframe(const struct ring *ring); // see store.h
// Copies the mappings and the clock as they are after all that was written, and drops the files
// that no segment needs. Returns how many bytes of log the next segment should take.
uint64_t ring_prepare_keyframe(struct ring *ring, struct process_state *state,
                               u64_vec *dropped_files);
void ring_measure(const struct ring *ring, struct store_status *status, uint64_t *oldest_ns);
