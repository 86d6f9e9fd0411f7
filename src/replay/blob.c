// The compressed parts of an index.
#include "base/cursor.h"
#include "replay/keyframe.h"

enum {
    COMPRESSION_LEVEL = 3,
    LARGEST_BLOB = 1 << 30,
    BEST_RATIO = ZSTD_BLOCKSIZE_MAX / 4, // of a block that repeats one byte
};

void blob_put(ZSTD_CCtx *compressor, const void *data, size_t size, struct buffer *out)
{
    struct blob_header header = {.size = (uint32_t)size};
    size_t at = out->size, room = ZSTD_compressBound(size);
    char *place = (char *)buffer_extend(out, sizeof header + room) + sizeof header;
    size_t stored = compressor
                        ? ZSTD_compressCCtx(compressor, place, room, data, size, COMPRESSION_LEVEL)
                        : ZSTD_compress(place, room, data, size, COMPRESSION_LEVEL);
    ASSERT(!ZSTD_isError(stored));
    header.stored_size = (uint32_t)stored;
    memcpy(place - sizeof header, &header, sizeof header);
    buffer_truncate(out, at + sizeof header + stored);
}

struct error *damaged_index(void)
{
    return error_remedy(error_new("the trace's index is damaged"),
                        "build it again with `hindcast index --force`");
}

struct error *blob_read(const struct mapped_file *index, ZSTD_DCtx *decompressor, uint64_t offset,
                        struct buffer *out)
{
    struct cursor file = cursor_over(index->data, index->size);
    struct blob_header header;
    cursor_seek(&file, offset);
    cursor_read(&file, &header, sizeof header);
    const uint8_t *stored = cursor_bytes(&file, header.stored_size);
    if (!stored || header.size > LARGEST_BLOB || header.size / BEST_RATIO > header.stored_size)
        return damaged_index();
    buffer_truncate(out, 0);
    void *place = buffer_extend(out, header.size);
    size_t size = decompressor ? ZSTD_decompressDCtx(decompressor, place, header.size, stored,
                                                     header.stored_size)
                               : ZSTD_decompress(place, header.size, stored, header.stored_size);
    return size == header.size ? NULL : damaged_index();
}
