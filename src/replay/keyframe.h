// A keyframe holds the threads, and the pages that differ from the keyframe before, or from the
// image. Changed pages are found by their hashes, which needs no help from the kernel.
#pragma once

#include "format/trace_output.h"
#include "replay/index.h"
#include "replay/stored_pages.h"

// A blob is this, then zstd's bytes.
struct blob_header {
    uint32_t stored_size, size;
};

// The contexts may be NULL.
void blob_put(ZSTD_CCtx *compressor, const void *data, size_t size, struct buffer *out);
struct error *blob_read(const struct mapped_file *index, ZSTD_DCtx *decompressor, uint64_t offset,
                        struct buffer *out);
struct error *damaged_index(void);

struct page_hash {
    uint64_t address, hash; // 0 if it is gone
};

// What the keyframes so far hold, by the addresses of pages.
struct known_pages {
    struct map hashes;
    struct map bases; // the places of their last whole copies
};

// A keyframe that has been read from a checkpoint, and may yet be found too large.
struct keyframe_draft {
    struct keyframe keyframe;
    struct buffer bytes; // for the end of the index file
    VEC(struct page_hash) changes;
    VEC(struct page_entry) entries;
};

// `index` is the file so far; if it is NULL, only the changes are found. Safe from any thread,
// while the checkpoint lasts.
struct error *keyframe_capture(const struct checkpoint *checkpoint, const struct known_pages *known,
                               const struct mapped_file *index, struct keyframe_draft *out);
void keyframe_accept(const struct keyframe_draft *draft, struct known_pages *known);
void known_pages_deinit(struct known_pages *known);
void keyframe_draft_deinit(struct keyframe_draft *draft);

struct error *keyframe_restore(const struct trace_history *history, const struct trace_index *index,
                               size_t number, struct engine *engine);

// Appends the records that start a thread of a stopped puppet, and make it the running one.
void keyframe_put_thread(pid_t puppet, const struct process_state *state, size_t slot,
                         struct buffer *out);
