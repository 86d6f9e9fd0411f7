// Makes small reads cheap on a target whose memory does not change. All zeroes is an empty cache.
#pragma once

#include "target/target.h"

struct page_cache {
    struct cached_page *pages;
};

void page_cache_deinit(struct page_cache *cache);
// `fetch` behaves as target_ops.read, and so does this.
size_t page_cache_read(struct page_cache *cache, struct target *target,
                       size_t (*fetch)(struct target *, uint64_t, void *, size_t), uint64_t address,
                       void *out, size_t size);
