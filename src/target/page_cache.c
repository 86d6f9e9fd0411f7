#include "target/page_cache.h"

#include <string.h>

enum {
    PAGE = 4096,
    SLOTS = 509, // a prime, so that stacks a fixed step apart do not share one
};

struct cached_page {
    uint64_t address;
    size_t size; // 0 for a free slot
    uint8_t bytes[PAGE];
};

void page_cache_deinit(struct page_cache *cache)
{
    free(TAKE(cache->pages));
}

size_t page_cache_read(struct page_cache *cache, struct target *target,
                       size_t (*fetch)(struct target *, uint64_t, void *, size_t), uint64_t address,
                       void *out, size_t size)
{
    uint64_t start = ALIGN_DOWN(address, PAGE), skip = address - start;
    if (size > PAGE - skip)
        return fetch(target, address, out, size);
    if (!cache->pages)
        cache->pages = xcalloc(SLOTS, sizeof *cache->pages);
    struct cached_page *page = &cache->pages[start / PAGE % SLOTS];
    if (!page->size || page->address != start) {
        page->address = start;
        page->size = fetch(target, start, page->bytes, MIN((uint64_t)PAGE, UINT64_MAX - start));
    }
    if (page->size < skip + size)
        return fetch(target, address, out, size);
    memcpy(out, page->bytes + skip, size);
    return size;
}
