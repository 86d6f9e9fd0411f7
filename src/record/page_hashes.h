// Hashes of a process's pages. The process waits meanwhile, so its processors share the work.
#pragma once

#include <sys/types.h>

#include "target/pagemap.h"

enum {
    HASH_UNREAD,
    HASH_OF_ZEROES,
};

uint64_t page_hash(const uint8_t *page); // never HASH_UNREAD
// One for each page of the runs, in order. The caller frees them.
uint64_t *page_hashes_read(pid_t pid, const range_vec *runs);
