// The pages of a ring's keyframes, in the slots of one file. A page that has not changed keeps its
// slot, and no slot is written while a keyframe names it, so a kill cannot tear the base.
#pragma once

#include "format/trace_output.h"
#include "record/page_table.h"

struct ring_pages {
    int fd;
    struct page_table last, next; // slot + 1, in the last keyframe and in the one being made
    VEC(bool) taken;              // by slot
    size_t search_from;
};

void ring_pages_deinit(struct ring_pages *pages);

// Whether the last keyframe has this very page.
bool ring_pages_hold(const struct ring_pages *pages, uint64_t address, const uint8_t *page);
// These add whole pages to the next keyframe. On failure errno is set.
bool ring_pages_write(struct ring_pages *pages, uint64_t address, const uint8_t *bytes,
                      size_t size);
void ring_pages_keep(struct ring_pages *pages, uint64_t address, uint64_t size);
// Lists that keyframe's pages as RECORD_STORED, and adds the slots that it no longer needs.
void ring_pages_commit(struct ring_pages *pages, struct trace_output *out, u64_vec *superseded);

void ring_pages_release(struct ring_pages *pages, const u64_vec *slots);
void ring_pages_shrink(struct ring_pages *pages); // gives the file's unused end back
