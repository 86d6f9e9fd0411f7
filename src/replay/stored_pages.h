// The pages of an index. One that differs little from its last whole copy, as after a collector's
// marking or a change of reference counts, is stored as a patch: the exclusive or of the two.
#pragma once

#include <zstd.h>

#include "base/file.h"

enum {
    BLOB_PAGES = 16,
    CACHED_BLOBS = 61, // neighbouring pages come from many keyframes
};

// A place is its blob's offset times BLOB_PAGES, plus the page's number there.
struct page_entry {
    uint64_t address;
    uint64_t place; // 0 if the page is gone
    uint64_t base;  // the place of the whole copy if this is a patch, else 0
};

// All zeroes but for `file` is a fresh one. For one thread at a time.
struct page_reader {
    const struct mapped_file *file;
    ZSTD_DCtx *decompressor;
    struct cached_blob {
        uint64_t offset;
        struct buffer pages;
    } cache[CACHED_BLOBS];
};

void page_reader_deinit(struct page_reader *reader);

// `out` has room for a page.
struct error *stored_page_read(struct page_reader *reader, const struct page_entry *entry,
                               uint8_t *out);
// Turns the page into a patch and returns true, if that is likely to compress much better.
bool stored_page_patch(struct page_reader *reader, uint64_t base, uint8_t *page);
