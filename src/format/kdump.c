#include "format/kdump.h"

#include <libdeflate.h>
#include <snappy-c.h>
#include <zstd.h>

#include "base/cursor.h"
#include "format/lzo.h"

enum {
    FLAT_HEADER_SIZE = 4096,
    MACHINE_OFFSET = 12 + 4 * 65, // in the header's utsname
    STATUS_OFFSET = 424,
    STATUS_INCOMPLETE = 8,
    DESCRIPTOR_SIZE = 24,
    BITMAP_BLOCK = 512,
    BLOCK_PAGES = BITMAP_BLOCK * 8,
    LARGEST_PAGE = 1 << 18,
    LARGEST_NOTES = 64 << 20,
};

enum {
    PAGE_ZLIB = 1,
    PAGE_LZO = 2,
    PAGE_SNAPPY = 4,
    PAGE_ZSTD = 0x20,
};

static bool begins(const struct mapped_file *file, const char *signature, size_t size)
{
    return file->size >= size && memcmp(file->data, signature, size) == 0;
}

static bool is_flattened(const struct mapped_file *file)
{
    return begins(file, "makedumpfile", sizeof "makedumpfile");
}

bool kdump_recognise(const struct mapped_file *file)
{
    return is_flattened(file) || begins(file, "KDUMP   ", 8);
}

static int compare_records(const void *left, const void *right)
{
    const struct kdump_record *a = left, *b = right;
    return a->offset != b->offset ? COMPARE(a->offset, b->offset)
                                  : COMPARE(a->stored_at, b->stored_at);
}

// Each record is a big-endian offset and size, then the bytes. A negative offset ends them.
static void index_records(struct kdump *dump)
{
    uint64_t at = FLAT_HEADER_SIZE, head[2];
    dump->truncated = true;
    while (dump->truncated && fd_pread_all(dump->file->fd, head, sizeof head, at)) {
        at += sizeof head;
        uint64_t offset = be64toh(head[0]), size = MIN(be64toh(head[1]), dump->file->size - at);
        dump->truncated = offset <= INT64_MAX;
        if (dump->truncated && !size)
            break;
        if (dump->truncated)
            vec_push(&dump->records, {offset, size, at});
        at += size;
    }
    vec_sort(&dump->records, compare_records);
}

// Reads from the plain form. makedumpfile leaves gaps, which are zeroes, and rewrites its headers.
static bool read_plain(const struct kdump *dump, uint64_t offset, void *out, size_t size)
{
    const struct kdump_record *records = dump->records.items;
    size_t low = 0, high = dump->records.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(records[middle].offset < offset ? &low : &high) = middle;
    }
    if (!high || offset > INT64_MAX)
        return false;
    memset(out, 0, size);
    uint64_t end = offset + size, reached = 0;
    for (; low < dump->records.count && records[low].offset < end; low++) {
        const struct kdump_record *record = &records[low];
        uint64_t from = MAX(offset, record->offset), to = MIN(end, record->offset + record->size);
        if (from < to && !fd_pread_all(dump->file->fd, (char *)out + (from - offset), to - from,
                                       record->stored_at + (from - record->offset)))
            return false;
        reached = MAX(reached, to);
    }
    return reached == end || (low < dump->records.count && !dump->truncated);
}

// `c` is at an offset and a size in the sub-header.
static void read_extent(const struct kdump *dump, struct cursor *c, struct buffer *out)
{
    uint64_t offset = cursor_le64(c), size = cursor_le64(c);
    if (size && size < LARGEST_NOTES && !read_plain(dump, offset, buffer_extend(out, size), size))
        buffer_truncate(out, 0);
}

static void read_sub_header(struct kdump *dump, uint32_t version)
{
    uint8_t bytes[104];
    struct cursor c = cursor_over(bytes, sizeof bytes);
    if (version < 3 || !read_plain(dump, dump->page_size, bytes, sizeof bytes))
        return;
    cursor_seek(&c, 32);
    read_extent(dump, &c, &dump->vmcoreinfo);
    if (version >= 4)
        read_extent(dump, &c, &dump->notes);
    cursor_seek(&c, 96);
    if (version >= 6)
        dump->page_count = cursor_le64(&c);
}

static bool read_bitmap(const struct kdump *dump, uint64_t block, uint64_t *words)
{
    return read_plain(dump, dump->bitmap_offset + block * BITMAP_BLOCK, words, BITMAP_BLOCK);
}

static uint64_t count_bits(const uint64_t *words, size_t count)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits += words[i] ? (uint64_t)__builtin_popcountll(words[i]) : 0;
    return bits;
}

static void count_pages(struct kdump *dump)
{
    uint64_t words[BITMAP_BLOCK / 8], total = 0, block = 0;
    for (; block * BLOCK_PAGES < dump->page_count && read_bitmap(dump, block, words); block++) {
        vec_push(&dump->pages_before, total);
        total += count_bits(words, COUNT_OF(words));
    }
    vec_push(&dump->pages_before, total);
    dump->page_count = MIN(dump->page_count, block * BLOCK_PAGES);
    uint64_t last[DESCRIPTOR_SIZE / 8];
    uint8_t byte;
    if (!total ||
        !read_plain(dump, dump->descriptors_offset + (total - 1) * sizeof last, last,
                    sizeof last) ||
        !read_plain(dump, le64toh(last[0]) + (uint32_t)le64toh(last[1]) - 1, &byte, 1))
        dump->truncated = true;
}

struct error *kdump_parse(const struct mapped_file *file, struct kdump *out)
{
    *out = (struct kdump){.file = file};
    if (is_flattened(file))
        index_records(out);
    else
        vec_push(&out->records, {0, file->size, 0});
    uint8_t header[STATUS_OFFSET + 20];
    if (!read_plain(out, 0, header, sizeof header))
        return error_remedy(error_new("the dump ends inside its header"), "copy the file again");
    if (memcmp(header, "KDUMP   ", 8))
        return error_remedy(error_new("is a flattened file that holds no kdump-compressed dump"),
                            "lay it out first: makedumpfile -R NEW <FILE");
    memcpy(out->machine, header + MACHINE_OFFSET, sizeof out->machine - 1);
    struct cursor c = cursor_over(header, sizeof header);
    cursor_seek(&c, 8);
    uint32_t version = cursor_le32(&c);
    cursor_seek(&c, STATUS_OFFSET);
    out->truncated |= (cursor_le32(&c) & STATUS_INCOMPLETE) != 0;
    out->page_size = cursor_le32(&c);
    uint64_t sub_header_blocks = cursor_le32(&c), bitmap_blocks = cursor_le32(&c);
    out->page_count = cursor_le32(&c);
    if (out->page_size < 4096 || out->page_size > LARGEST_PAGE ||
        out->page_size & (out->page_size - 1) || !bitmap_blocks)
        return error_remedy(
            error_new("the kdump header is damaged, or is that of a 32-bit or big-endian kernel "
                      "(its machine is \"%s\")",
                      out->machine),
            "Hindcast reads the dumps of ARM64 and x86-64 kernels");
    read_sub_header(out, version);
    // The first bitmap has the pages that exist, the second those that were stored.
    uint64_t bitmap_size = bitmap_blocks * out->page_size / 2;
    out->bitmap_offset = (1 + sub_header_blocks) * out->page_size + bitmap_size;
    out->descriptors_offset = out->bitmap_offset + bitmap_size;
    out->page_count = MIN(out->page_count, MIN(bitmap_size, file->size) * 8);
    count_pages(out);
    return NULL;
}

void kdump_deinit(struct kdump *dump)
{
    buffer_deinit(&dump->vmcoreinfo);
    buffer_deinit(&dump->notes);
    buffer_deinit(&dump->stored);
    vec_deinit(&dump->records);
    vec_deinit(&dump->pages_before);
    libdeflate_free_decompressor(dump->inflater);
}

uint64_t kdump_next_page(struct kdump *dump, uint64_t page)
{
    for (uint64_t words[BITMAP_BLOCK / 8]; page < dump->page_count;) {
        uint64_t block = page / BLOCK_PAGES, end = (block + 1) * BLOCK_PAGES;
        const uint64_t *before = &dump->pages_before.items[block];
        if (before[0] != before[1] && read_bitmap(dump, block, words))
            for (; page < end; page++)
                if (le64toh(words[page % BLOCK_PAGES / 64]) >> page % 64 & 1)
                    return MIN(page, dump->page_count);
        page = end;
    }
    return dump->page_count;
}

static bool expand(struct kdump *dump, uint32_t method, uint8_t *out)
{
    const char *data = dump->stored.data;
    size_t size = dump->stored.size, out_size = dump->page_size;
    if (method & PAGE_ZLIB) {
        if (!dump->inflater)
            dump->inflater = libdeflate_alloc_decompressor();
        return dump->inflater && libdeflate_zlib_decompress(dump->inflater, data, size, out,
                                                            out_size, NULL) == LIBDEFLATE_SUCCESS;
    }
    if (method & PAGE_LZO)
        return lzo_expand(data, size, out, out_size);
    if (method & PAGE_SNAPPY)
        return snappy_uncompress(data, size, (char *)out, &out_size) == SNAPPY_OK &&
               out_size == dump->page_size;
    if (method & PAGE_ZSTD)
        return ZSTD_decompress(out, out_size, data, size) == out_size;
    memcpy(out, data, size);
    return size == out_size;
}

bool kdump_read_page(struct kdump *dump, uint64_t page, uint8_t *out)
{
    uint64_t words[BITMAP_BLOCK / 8], block = page / BLOCK_PAGES, word = page % BLOCK_PAGES / 64;
    if (page >= dump->page_count || !read_bitmap(dump, block, words) ||
        !(le64toh(words[word]) >> page % 64 & 1))
        return false;
    words[word] = le64toh(words[word]) & (((uint64_t)1 << page % 64) - 1);
    uint64_t index = dump->pages_before.items[block] + count_bits(words, word + 1);
    uint8_t descriptor[DESCRIPTOR_SIZE];
    struct cursor c = cursor_over(descriptor, sizeof descriptor);
    if (!read_plain(dump, dump->descriptors_offset + index * c.size, descriptor, c.size))
        return false;
    uint64_t offset = cursor_le64(&c), size = cursor_le32(&c);
    buffer_truncate(&dump->stored, 0);
    return size && size <= dump->page_size &&
           read_plain(dump, offset, buffer_extend(&dump->stored, size), size) &&
           expand(dump, cursor_le32(&c), out);
}
