// makedumpfile's kdump-compressed format, plain or flattened, of a 64-bit little-endian kernel.
// Not through libkdumpfile, whose packaged version cannot read the flattened form that QEMU writes.
#pragma once

#include "base/file.h"
#include "base/vec.h"

struct kdump_record {
    uint64_t offset, size; // in the plain form
    uint64_t stored_at;    // in the file
};

struct kdump {
    const struct mapped_file *file; // borrowed
    char machine[66];               // "aarch64"; QEMU may write "Unknown"
    uint64_t page_size, page_count;
    struct buffer vmcoreinfo, notes; // either may be empty
    bool truncated;
    // Private.
    VEC(struct kdump_record) records; // by offset; the plain form is one record
    uint64_t bitmap_offset, descriptors_offset;
    u64_vec pages_before; // for each block of the bitmap, how many pages are stored before it
    struct buffer stored;
    struct libdeflate_decompressor *inflater;
};

bool kdump_recognise(const struct mapped_file *file);
// The caller releases `out`, also after a failure.
struct error *kdump_parse(const struct mapped_file *file, struct kdump *out);
void kdump_deinit(struct kdump *dump);

// The first page from `page` on that the dump lists; `page_count` if there is none.
uint64_t kdump_next_page(struct kdump *dump, uint64_t page);
// Fills in `page_size` bytes. False if the page was left out, cut off or damaged.
bool kdump_read_page(struct kdump *dump, uint64_t page, uint8_t *out);
