// Replays a trace's last image to learn until when each page is needed. The puppet's memory is
// closed at each cut, and opened as it faults.
#pragma once

#include "replay/engine.h"

// A place where a shorter trace could start: just after a stop and its effects.
struct cut {
    uint64_t clock;
    uint64_t bytes_after; // about how much the records from there on take, as stored
};

struct page_use {
    size_t image; // the index of its first chunk
    VEC(struct cut) cuts;
    // For each page, how many of the cuts come before its last use.
    struct map pages;      // by address
    struct map file_pages; // by page_use_file_key()
};

struct error *page_use_find(const struct trace *trace, struct file_store *files,
                            struct page_use *out);
void page_use_deinit(struct page_use *use);

static inline uint64_t page_use_file_key(uint64_t file, uint64_t offset)
{
    return file << 40 | offset / GUEST_PAGE;
}

static inline bool page_use_needs(const struct map *pages, uint64_t key, size_t cut)
{
    const union map_value *until = map_find(pages, key);
    return until && until->number > cut;
}
