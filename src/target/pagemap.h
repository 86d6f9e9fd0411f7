// Which pages of a live process hold anything, from its /proc/PID/pagemap.
#pragma once

#include "target/target.h"

enum page_kind {
    PAGES_TOUCHED,  // in memory or in swap
    PAGES_OWN,      // of those, the ones that are no longer as their file has them
    PAGES_UNSHARED, // of those, the ones that no forked copy has too; and any in swap
};

// Appends the runs of such pages, in order. Returns the address up to which it could tell.
uint64_t pagemap_find(int pagemap, enum page_kind kind, uint64_t start, uint64_t end,
                      range_vec *out);

// Appends a range, or lengthens the last one.
void ranges_add(range_vec *ranges, uint64_t start, uint64_t end);
