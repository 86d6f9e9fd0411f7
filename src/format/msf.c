#include "format/msf.h"

static const char magic[32] = "Microsoft C/C++ MSF 7.00\r\n\x1a"
                              "DS";

static uint64_t block_list_size(const struct msf *msf, uint32_t size)
{
    return ALIGN_UP((uint64_t)size, msf->block_size) / msf->block_size * 4;
}

static struct cursor gather(const struct msf *msf, struct msf_stream stream, struct arena *arena)
{
    if (stream.blocks.failed || stream.size > msf->file.size)
        return (struct cursor){.failed = true};
    struct cursor blocks = stream.blocks;
    uint64_t first = cursor_le32(&blocks);
    bool in_order = true;
    for (uint64_t next = first + 1; in_order && cursor_left(&blocks); next++)
        in_order = cursor_le32(&blocks) == next;
    if (in_order)
        return cursor_slice(&msf->file, first * msf->block_size, stream.size);
    uint8_t *copy = arena_alloc(arena, stream.size, 1);
    for (uint64_t done = 0; done < stream.size; done += msf->block_size) {
        size_t size = MIN(msf->block_size, stream.size - done);
        uint64_t offset = (uint64_t)cursor_le32(&stream.blocks) * msf->block_size;
        struct cursor block = cursor_slice(&msf->file, offset, size);
        if (block.failed)
            return block;
        cursor_read(&block, copy + done, size);
    }
    return cursor_over(copy, stream.size);
}

bool msf_parse(struct cursor file, struct msf *out)
{
    *out = (struct msf){.file = file};
    const uint8_t *signature = cursor_bytes(&file, sizeof magic);
    uint32_t block_size = out->block_size = cursor_le32(&file);
    cursor_bytes(&file, 8);
    uint32_t directory_size = cursor_le32(&file);
    cursor_le32(&file);
    if (file.failed || memcmp(signature, magic, sizeof magic) || block_size < 512 ||
        block_size & (block_size - 1))
        return false;
    // The header lists the blocks that list the blocks of the directory.
    struct msf_stream list = {.size = (uint32_t)block_list_size(out, directory_size)};
    list.blocks = cursor_take(&file, block_list_size(out, list.size));
    struct cursor directory = gather(
        out, (struct msf_stream){directory_size, gather(out, list, &out->arena)}, &out->arena);
    uint64_t count = cursor_le32(&directory);
    struct cursor sizes = cursor_take(&directory, count * 4);
    while (cursor_left(&sizes) && out->streams.count < UINT16_MAX) { // the last index means none
        uint32_t size = cursor_le32(&sizes);
        if (size == UINT32_MAX) // deleted
            size = 0;
        vec_push(&out->streams, {size, cursor_take(&directory, block_list_size(out, size))});
    }
    return !directory.failed;
}

void msf_deinit(struct msf *msf)
{
    vec_deinit(&msf->streams);
    arena_deinit(&msf->arena);
}

struct cursor msf_stream(const struct msf *msf, uint32_t index, struct arena *arena)
{
    return index < msf->streams.count ? gather(msf, msf->streams.items[index], arena)
                                      : (struct cursor){.failed = true};
}
