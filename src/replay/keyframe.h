// A keyframe holds the threads, and the pages that differ from the keyframe before, or from the
// image. Changed pages are found by their hashes, which needs no help from the kernel.
#pragma once

#include <zstd.h>

#include "format/trace_output.h"
#include "replay/index.h"

enum {
    BLOB_PAGES = 16
};

// A blob is this, then zstd's bytes.
struct blob_header {
    uint32_t stored_size, size;
};

// The contexts may be NULL.
void blob_put(ZSTD_CCtx *compressor, const void *data, size_t size, struct buffer *out);
struct error *blob_read(const struct trace_index *index, ZSTD_DCtx *decompressor, uint64_t offset,
                        struct buffer *out);
struct error *damaged_index(void);

struct page_entry {
    uint64_t address;
    uint64_t place; // its blob's offset times BLOB_PAGES, plus its number there; 0 if it is gone
};

struct page_hash {
    uint64_t address, hash; // 0 if it is gone
};

// A keyframe that has been read from a checkpoint, and may yet be found too large.
struct keyframe_draft {
    struct keyframe keyframe;
    struct buffer bytes; // for the index file, at the offset that was given
    VEC(struct page_hash) changes;
};

// `hashes` maps the pages of the keyframe before to theirs. With an `offset` of 0, only the
// changes are found. Safe from any thread, while the checkpoint lasts.
struct error *keyframe_capture(const struct checkpoint *checkpoint, const struct map *hashes,
                               uint64_t offset, struct keyframe_draft *out);
void keyframe_accept(const struct keyframe_draft *draft, struct map *hashes);
void keyframe_draft_deinit(struct keyframe_draft *draft);

struct error *keyframe_restore(const struct trace_history *history, const struct trace_index *index,
                               size_t number, struct engine *engine);

// Appends the records that start a thread of a stopped puppet, and make it the running one.
void keyframe_put_thread(pid_t puppet, const struct process_state *state, size_t slot,
                         struct buffer *out);
