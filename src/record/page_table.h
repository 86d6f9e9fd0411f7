// A number for each of some pages. Neighbours lie together, so a pass over a large heap stays in
// the processor's cache. All zeroes is an empty table.
#pragma once

#include "base/map.h"
#include "base/vec.h"

struct page_table {
    struct map blocks;
};

struct page_entry {
    uint64_t address, value;
};
typedef VEC(struct page_entry) page_entry_vec;

void page_table_deinit(struct page_table *table);
uint64_t page_table_get(const struct page_table *table, uint64_t address); // 0 if absent
void page_table_set(struct page_table *table, uint64_t address, uint64_t value);
void page_table_list(const struct page_table *table, page_entry_vec *out); // by address
