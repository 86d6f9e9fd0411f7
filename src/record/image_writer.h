// Sends the records of an image or a keyframe to the writer, while the program waits.
#pragma once

#include "record/recorder.h"

struct image_writer {
    struct writer *writer;
    struct image *image;
    enum chunk_type type; // of the next chunk: CHUNK_IMAGE or CHUNK_KEYFRAME at first
    struct buffer chunk;
    struct page_visitor pages;
    bool may_repeat; // much of an earlier image: its chunks are then keyed by their content
    uint64_t piece;
    uint64_t page_bytes; // written so far
};

void image_put_start(struct image_writer *out, uint64_t clock, int64_t pid, const void *auxv,
                     size_t auxv_size);
void image_put(struct image_writer *out, enum record_kind kind, size_t count,
               const uint64_t *fields, const void *data, size_t size);
// The pages of a part of a mapping that a replay cannot get from its file.
void image_put_pages(struct image_writer *out, const struct mapping *mapping, struct span part,
                     bool file_is_stored);
void image_put_end(struct image_writer *out);
