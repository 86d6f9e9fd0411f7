#include "format/pe.h"

enum {
    SECTION_SIZE = 40,
    DEBUG_ENTRY_SIZE = 28,
    DEBUG_TYPE_CODEVIEW = 2,
    MOST_DEBUG_ENTRIES = 32,
    MOST_EXPORTS = 1 << 17,
    LONGEST_NAME = 1024,
    X64_FLAG_CHAINED = 4 << 3,
};

void pe_parse_sections(struct cursor table, struct pe_sections *out)
{
    out->count = MIN(cursor_left(&table) / SECTION_SIZE, COUNT_OF(out->items));
    for (struct pe_section *section = out->items; section < out->items + out->count; section++) {
        cursor_bytes(&table, 8);
        section->size = cursor_le32(&table);
        section->rva = cursor_le32(&table);
        section->file_size = cursor_le32(&table);
        section->file_offset = cursor_le32(&table);
        cursor_bytes(&table, 12);
        uint32_t flags = cursor_le32(&table);
        section->executable = flags >> 29 & 1;
        section->writable = flags >> 31;
        if (!section->size)
            section->size = section->file_size;
    }
}

static struct pe_directory directory_at(struct cursor optional, size_t table, uint32_t index)
{
    cursor_seek(&optional, table - 4);
    if (index >= cursor_le32(&optional))
        return (struct pe_directory){0};
    cursor_bytes(&optional, index * 8);
    uint32_t rva = cursor_le32(&optional);
    return (struct pe_directory){rva, cursor_le32(&optional)};
}

bool pe_parse_headers(struct cursor headers, struct pe_image *out)
{
    if (cursor_le16(&headers) != ('M' | 'Z' << 8))
        return false;
    cursor_seek(&headers, 0x3c);
    cursor_seek(&headers, cursor_le32(&headers));
    if (cursor_le32(&headers) != ('P' | 'E' << 8))
        return false;
    out->machine = cursor_le16(&headers);
    size_t section_count = cursor_le16(&headers);
    out->timestamp = cursor_le32(&headers);
    cursor_bytes(&headers, 8);
    size_t optional_size = cursor_le16(&headers);
    cursor_le16(&headers);
    struct cursor optional = cursor_take(&headers, optional_size);
    size_t table = cursor_le16(&optional) == 0x20b ? 112 : 96; // PE32+ has wider fields
    cursor_seek(&optional, 56);
    out->size = cursor_le32(&optional);
    out->exports = directory_at(optional, table, 0);
    out->functions = directory_at(optional, table, 3);
    out->debug = directory_at(optional, table, 6);
    pe_parse_sections(cursor_take(&headers, section_count * SECTION_SIZE), &out->sections);
    return !headers.failed && !optional.failed;
}

const struct pe_section *pe_section_at(const struct pe_sections *sections, uint32_t rva)
{
    for (size_t i = 0; i < sections->count; i++)
        if (rva - sections->items[i].rva < sections->items[i].size)
            return &sections->items[i];
    return NULL;
}

struct cursor pe_file_bytes(const struct pe_image *image, struct cursor file, uint32_t rva)
{
    const struct pe_section *section = pe_section_at(&image->sections, rva);
    if (!section)
        return (struct cursor){.failed = true};
    struct cursor bytes = cursor_slice(&file, section->file_offset, section->file_size);
    cursor_seek(&bytes, rva - section->rva);
    return bytes;
}

struct cursor pe_read(const struct pe_image *image, uint32_t rva, void *space, size_t size)
{
    struct cursor c = cursor_over(space, size);
    c.failed = image->read(image->context, rva, space, size) != size;
    return c;
}

static bool read_u32(const struct pe_image *image, uint32_t rva, uint32_t *out)
{
    uint8_t space[4];
    struct cursor c = pe_read(image, rva, space, sizeof space);
    *out = cursor_le32(&c);
    return !c.failed;
}

static bool read_x64_function(const struct pe_image *image, uint32_t rva, struct pe_function *out)
{
    return read_u32(image, rva, &out->start) && read_u32(image, rva + 4, &out->end) &&
           read_u32(image, rva + 8, &out->unwind);
}

static bool read_arm64_function(const struct pe_image *image, uint32_t rva, struct pe_function *out)
{
    uint32_t header = 0;
    if (!read_u32(image, rva, &out->start) || !read_u32(image, rva + 4, &out->unwind) ||
        (!(out->unwind & 3) && !read_u32(image, out->unwind, &header)))
        return false;
    out->end = out->start + 4 * (out->unwind & 3 ? out->unwind >> 2 & 0x7ff : header & 0x3ffff);
    return true;
}

enum pe_lookup pe_find_function(const struct pe_image *image, uint32_t rva, struct pe_function *out)
{
    bool is_x64 = image->machine == PE_MACHINE_X64;
    if (!is_x64 && image->machine != PE_MACHINE_ARM64)
        return PE_UNREADABLE;
    uint32_t entry_size = is_x64 ? 12 : 8, low = 0, high = image->functions.size / entry_size;
    uint32_t next = image->size;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2, start;
        if (!read_u32(image, image->functions.rva + middle * entry_size, &start))
            return PE_UNREADABLE;
        if (start <= rva) {
            low = middle + 1;
        } else {
            high = middle;
            next = start;
        }
    }
    *out = (struct pe_function){0};
    if (low && !(is_x64 ? read_x64_function : read_arm64_function)(
                   image, image->functions.rva + (low - 1) * entry_size, out))
        return PE_UNREADABLE;
    if (rva < out->end)
        return PE_FOUND;
    *out = (struct pe_function){.start = out->end, .end = next};
    return PE_ABSENT;
}

bool pe_chained_function(const struct pe_image *image, const struct pe_function *part,
                         struct pe_function *out)
{
    uint32_t header, unwind = part->unwind;
    if (image->machine != PE_MACHINE_X64)
        return false;
    if (unwind & 1) // it names another entry of the table outright
        return read_x64_function(image, unwind - 1, out);
    if (!read_u32(image, unwind, &header) || !(header & X64_FLAG_CHAINED))
        return false;
    uint32_t slots = (uint32_t)ALIGN_UP(header >> 16 & 0xff, 2);
    return read_x64_function(image, unwind + 4 + 2 * slots, out);
}

void pe_read_exports(const struct pe_image *image, struct arena *arena, pe_export_vec *out)
{
    uint8_t space[20];
    struct cursor c = pe_read(image, image->exports.rva + 20, space, sizeof space);
    uint32_t function_count = cursor_le32(&c), name_count = cursor_le32(&c);
    uint32_t functions = cursor_le32(&c), names = cursor_le32(&c), ordinals = cursor_le32(&c);
    for (uint32_t i = 0; image->exports.size && i < MIN(name_count, MOST_EXPORTS); i++) {
        struct cursor entry = pe_read(image, ordinals + 2 * i, space, 2);
        uint32_t ordinal = cursor_le16(&entry), rva, name_rva;
        if (entry.failed || !read_u32(image, names + 4 * i, &name_rva))
            return;
        if (ordinal >= function_count || !read_u32(image, functions + 4 * ordinal, &rva) ||
            rva - image->exports.rva < image->exports.size)
            continue;
        char name[LONGEST_NAME];
        size_t size = image->read(image->context, name_rva, name, sizeof name);
        if (size && *name && memchr(name, '\0', size))
            vec_push(out, {arena_strdup(arena, name), rva});
    }
}

const char *pe_parse_codeview(struct cursor record, uint8_t id[PE_DEBUG_ID_SIZE])
{
    const uint8_t *signature = cursor_bytes(&record, 4);
    if (!signature || memcmp(signature, "RSDS", 4))
        return NULL;
    cursor_read(&record, id, PE_DEBUG_ID_SIZE);
    const char *path = cursor_string(&record);
    return record.failed ? NULL : path;
}

const char *pe_read_codeview(const struct pe_image *image, struct arena *arena,
                             uint8_t id[PE_DEBUG_ID_SIZE])
{
    for (uint32_t i = 0; i < MIN(image->debug.size / DEBUG_ENTRY_SIZE, MOST_DEBUG_ENTRIES); i++) {
        uint8_t space[LONGEST_NAME];
        struct cursor c = pe_read(image, image->debug.rva + i * DEBUG_ENTRY_SIZE + 12, space, 12);
        uint32_t type = cursor_le32(&c), size = cursor_le32(&c), rva = cursor_le32(&c);
        if (type == DEBUG_TYPE_CODEVIEW)
            return arena_strdup(
                arena, pe_parse_codeview(pe_read(image, rva, space, MIN(size, sizeof space)), id));
    }
    return NULL;
}
