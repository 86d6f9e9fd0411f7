#include "replay/stored_pages.h"

#include <string.h>

#include "replay/keyframe.h"

void page_reader_deinit(struct page_reader *reader)
{
    ZSTD_freeDCtx(reader->decompressor);
    for (size_t i = 0; i < CACHED_BLOBS; i++)
        buffer_deinit(&reader->cache[i].pages);
}

// The bytes last until the next call.
static struct error *find(struct page_reader *reader, uint64_t place, const uint8_t **out)
{
    uint64_t offset = place / BLOB_PAGES, at = place % BLOB_PAGES * GUEST_PAGE;
    struct cached_blob *blob = &reader->cache[offset % CACHED_BLOBS];
    if (blob->offset != offset) {
        if (!reader->decompressor)
            reader->decompressor = ZSTD_createDCtx();
        struct error *err = blob_read(reader->file, reader->decompressor, offset, &blob->pages);
        if (err || blob->pages.size > (size_t)BLOB_PAGES * GUEST_PAGE) {
            buffer_deinit(&blob->pages);
            *blob = (struct cached_blob){0};
            return err ? err : damaged_index();
        }
        blob->offset = offset;
    }
    if (at + GUEST_PAGE > blob->pages.size)
        return damaged_index();
    *out = (const uint8_t *)blob->pages.data + at;
    return NULL;
}

static void exclusive_or(uint8_t *restrict page, const uint8_t *restrict other)
{
    for (size_t i = 0; i < GUEST_PAGE; i++)
        page[i] ^= other[i];
}

struct error *stored_page_read(struct page_reader *reader, const struct page_entry *entry,
                               uint8_t *out)
{
    const uint8_t *stored;
    TRY(find(reader, entry->place, &stored));
    memcpy(out, stored, GUEST_PAGE);
    if (entry->base) {
        TRY(find(reader, entry->base, &stored));
        exclusive_or(out, stored);
    }
    return NULL;
}

bool stored_page_patch(struct page_reader *reader, uint64_t base, uint8_t *page)
{
    const uint8_t *whole;
    SCOPED(error_free) struct error *err = find(reader, base, &whole);
    if (err)
        return false;
    size_t used = 0, changed = 0;
    for (size_t at = 0; at < GUEST_PAGE; at += sizeof(uint64_t)) {
        uint64_t now, before;
        memcpy(&now, page + at, sizeof now);
        memcpy(&before, whole + at, sizeof before);
        used += now != 0;
        changed += now != before;
    }
    if (changed * 3 > used)
        return false;
    exclusive_or(page, whole);
    return true;
}
