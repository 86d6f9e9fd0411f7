// The container is ECMA-335's metadata (II.24), with the tables of "Portable PDB v1.0".
#include "format/portable_pdb.h"

enum {
    METADATA_MAGIC = 0x424a5342,
    DOCUMENT_TABLE = 0x30,
    METHOD_TABLE = 0x31,
    WIDE_GUIDS = 2,
    WIDE_BLOBS = 4,
    ROW_MASK = 0xffffff,
    PATH_LIMIT = 4096,
};

static bool read_tables(struct cursor tables, struct portable_pdb *out)
{
    cursor_seek(&tables, 6);
    uint8_t widths = cursor_u8(&tables);
    cursor_u8(&tables);
    uint64_t present = cursor_le64(&tables), rows[64] = {0};
    cursor_le64(&tables);
    for (unsigned i = 0; i < COUNT_OF(rows); i++)
        rows[i] = present >> i & 1 ? cursor_le32(&tables) : 0;
    out->blob_width = widths & WIDE_BLOBS ? 4 : 2;
    out->guid_width = widths & WIDE_GUIDS ? 4 : 2;
    out->document_width = rows[DOCUMENT_TABLE] > UINT16_MAX ? 4 : 2;
    out->documents =
        cursor_take(&tables, rows[DOCUMENT_TABLE] * 2 * (out->blob_width + out->guid_width));
    out->methods =
        cursor_take(&tables, rows[METHOD_TABLE] * (out->document_width + out->blob_width));
    return !tables.failed && !(present << (64 - DOCUMENT_TABLE)); // no other table comes first
}

bool portable_pdb_open(const void *data, size_t size, struct portable_pdb *out)
{
    struct cursor file = cursor_over(data, size), tables = {.failed = true};
    *out = (struct portable_pdb){.blobs.failed = true};
    if (cursor_le32(&file) != METADATA_MAGIC)
        return false;
    cursor_le64(&file);
    cursor_bytes(&file, cursor_le32(&file)); // the version
    cursor_le16(&file);
    for (unsigned left = cursor_le16(&file); left && !file.failed; left--) {
        uint32_t offset = cursor_le32(&file), length = cursor_le32(&file);
        const char *name = cursor_string(&file);
        cursor_align(&file, 4);
        struct cursor stream = cursor_slice(&file, offset, length);
        if (!strcmp(name, "#Pdb"))
            out->guid = cursor_bytes(&stream, PORTABLE_PDB_GUID_SIZE);
        else if (!strcmp(name, "#Blob"))
            out->blobs = stream;
        else if (!strcmp(name, "#~"))
            tables = stream;
    }
    return out->guid && !out->blobs.failed && read_tables(tables, out);
}

// Big-endian, in 7, 14 or 29 bits.
static uint32_t take_packed(struct cursor *c, unsigned *bits)
{
    uint32_t value = cursor_u8(c);
    unsigned more = value < 0x80 ? 0 : value < 0xc0 ? 1 : 3;
    *bits = !more ? 7 : more == 1 ? 14 : 29;
    while (more--)
        value = value << 8 | cursor_u8(c);
    return value & ((1U << *bits) - 1);
}

static uint32_t take_unsigned(struct cursor *c)
{
    return take_packed(c, &(unsigned){0});
}

// The sign is rotated into the lowest bit.
static int64_t take_signed(struct cursor *c)
{
    unsigned bits;
    uint32_t value = take_packed(c, &bits);
    return (int64_t)(value >> 1) - (value & 1 ? (int64_t)1 << (bits - 1) : 0);
}

static struct cursor blob_at(const struct portable_pdb *pdb, uint64_t index)
{
    struct cursor blobs = pdb->blobs;
    cursor_seek(&blobs, index);
    return cursor_take(&blobs, take_unsigned(&blobs));
}

// Its name is a separator, and then the parts between the separators.
static bool append_path(const struct portable_pdb *pdb, uint64_t document, struct buffer *path)
{
    size_t row_size = 2 * (pdb->blob_width + pdb->guid_width);
    struct cursor row = cursor_slice(&pdb->documents, (document - 1) * row_size, row_size);
    struct cursor name = blob_at(pdb, cursor_uint(&row, pdb->blob_width));
    char separator = (char)cursor_u8(&name);
    for (size_t parts = 0; cursor_left(&name); parts++) {
        struct cursor part = blob_at(pdb, take_unsigned(&name));
        if (part.failed || parts > PATH_LIMIT || path->size + part.size > PATH_LIMIT)
            return false;
        if (parts && separator)
            buffer_putc(path, separator);
        buffer_append(path, part.data, part.size);
    }
    return !row.failed && !name.failed;
}

// Code that the compiler marks as hidden counts with the line before it, as in .NET's own traces.
uint32_t portable_pdb_line(const struct portable_pdb *pdb, uint32_t method_token,
                           uint32_t il_offset, struct buffer *path)
{
    size_t row_size = pdb->document_width + pdb->blob_width;
    struct cursor row =
        cursor_slice(&pdb->methods, ((uint64_t)(method_token & ROW_MASK) - 1) * row_size, row_size);
    uint64_t document = cursor_uint(&row, pdb->document_width), line_document = 0, offset = 0;
    struct cursor points = blob_at(pdb, cursor_uint(&row, pdb->blob_width));
    take_unsigned(&points); // the signature of its locals
    document = document ? document : take_unsigned(&points);
    int64_t line = 0;
    for (bool first = true; cursor_left(&points); first = false) {
        uint32_t step = take_unsigned(&points);
        if (!step && !first) {
            document = take_unsigned(&points);
            continue;
        }
        if ((offset += step) > il_offset)
            break;
        uint32_t lines = take_unsigned(&points), columns = take_unsigned(&points);
        if (!lines && !columns)
            continue;
        line += line_document ? take_signed(&points) : take_unsigned(&points);
        take_unsigned(&points); // the column
        line_document = document;
    }
    bool is_sound = !row.failed && !points.failed && line > 0 && line <= UINT32_MAX;
    return is_sound && line_document && append_path(pdb, line_document, path) ? (uint32_t)line : 0;
}
