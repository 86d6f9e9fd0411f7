#include "record/image_writer.h"

#include "base/strings.h"
#include "format/trace_output.h"

static void flush(struct image_writer *out)
{
    bool is_named = out->may_repeat && out->type == CHUNK_EVENTS;
    writer_add(out->writer, out->type, is_named ? hash_bytes(out->chunk.data, out->chunk.size) : 0,
               &out->chunk);
    out->type = CHUNK_EVENTS;
}

void image_put(struct image_writer *out, enum record_kind kind, size_t count,
               const uint64_t *fields, const void *data, size_t size)
{
    record_append(&out->chunk, kind, count, fields, data, size);
    if (out->chunk.size >= USUAL_CHUNK_SIZE)
        flush(out);
}

static void put_changed(struct page_visitor *pages, uint64_t address, const void *bytes,
                        size_t size)
{
    struct image_writer *out = CONTAINER_OF(pages, struct image_writer, pages);
    out->page_bytes += size;
    if (!out->may_repeat) {
        image_put(out, RECORD_WRITE, FIELDS(address, WRITE_OF_IMAGE), bytes, size);
        return;
    }
    // Cut by address, so that the same memory makes the same chunks.
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t at = address + done;
        part = MIN(size - done, SHARED_PIECE - at % SHARED_PIECE);
        if (at / SHARED_PIECE != out->piece && out->chunk.size)
            flush(out);
        out->piece = at / SHARED_PIECE;
        image_put(out, RECORD_WRITE, FIELDS(at, WRITE_OF_IMAGE), (const char *)bytes + done, part);
    }
}

static void put_unchanged(struct page_visitor *pages, uint64_t address, uint64_t size)
{
    image_put(CONTAINER_OF(pages, struct image_writer, pages), RECORD_KEPT, FIELDS(address, size),
              NULL, 0);
}

void image_put_start(struct image_writer *out, uint64_t clock, int64_t pid, const void *auxv,
                     size_t auxv_size)
{
    struct image *image = out->image;
    out->pages = (struct page_visitor){put_changed, put_unchanged};
    dirty_begin_pass(image->dirty);
    image_put(out, RECORD_IMAGE, FIELDS(clock, image->home->address, pid), auxv, auxv_size);
    map_each (function, &image->translator->instrumentation.vdso)
        image_put(out, RECORD_VDSO, FIELDS(function->key, function->value.number), NULL, 0);
}

void image_put_pages(struct image_writer *out, const struct mapping *mapping, struct span part,
                     bool file_is_stored)
{
    const char *label = mapping->region.path ? mapping->region.path : "";
    if (string_starts(label, "[vvar"))
        return;
    enum page_source source = file_is_stored                                    ? PAGES_OF_FILE
                              : mapping->inode || string_equal(label, "[vdso]") ? PAGES_UNKNOWN
                                                                                : PAGES_OF_ZEROES;
    dirty_scan(out->image->dirty, part, 0, source, &out->pages);
}

void image_put_end(struct image_writer *out)
{
    flush(out);
}
