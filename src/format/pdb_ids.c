// The names of inlined functions, which a PDB keeps among its id and type records.
#include <strings.h>

#include "base/buffer.h"
#include "format/pdb.h"

enum {
    STREAM_TYPES = 2,
    STREAM_IDS = 4,
    LF_CLASS = 0x1504,
    LF_STRUCTURE = 0x1505,
    LF_UNION = 0x1506,
    LF_INTERFACE = 0x1519,
    LF_FUNC_ID = 0x1601,
    LF_MFUNC_ID = 0x1602,
    LF_STRING_ID = 0x1605,
    LF_CLASS2 = 0x1608,
    LF_STRUCTURE2 = 0x1609,
    LF_CHAR = 0x8000, // the first of the numbers that do not fit in their tag
    SUBSECTION_IMPORTS = 0xf7,
    SUBSECTION_EXPORTS = 0xf8,
};

// Gives the kind of the record, or 0, and leaves `out` after that.
static uint16_t find_record(struct pdb *pdb, uint32_t stream, uint32_t index, struct cursor *out)
{
    struct pdb_records *records = stream == STREAM_IDS ? &pdb->ids : &pdb->types;
    struct cursor *c = &records->bytes;
    if (!c->data && !c->failed) {
        *c = msf_stream(&pdb->msf, stream, &pdb->arena);
        cursor_le32(c);
        uint32_t header_size = cursor_le32(c);
        records->first = cursor_le32(c);
        cursor_seek(c, header_size);
    }
    if (index < records->first)
        return 0;
    index -= records->first;
    while (records->offsets.count <= index && cursor_left(c) >= 4) {
        vec_push(&records->offsets, (uint32_t)c->pos);
        uint16_t size = cursor_le16(c);
        cursor_bytes(c, MIN(size, cursor_left(c)));
    }
    if (index >= records->offsets.count)
        return 0;
    struct cursor record = cursor_over(c->data, c->size);
    cursor_seek(&record, records->offsets.items[index]);
    *out = cursor_take(&record, cursor_le16(&record));
    return cursor_le16(out);
}

static void skip_number(struct cursor *c)
{
    static const uint8_t sizes[] = {1, 2, 2, 4, 4, 4, 8, 10, 16, 8, 8};
    size_t tag = cursor_le16(c);
    if (tag >= LF_CHAR)
        cursor_bytes(c, tag - LF_CHAR < COUNT_OF(sizes) ? sizes[tag - LF_CHAR] : UINT64_MAX);
}

static const char *class_name(struct pdb *pdb, uint32_t type)
{
    struct cursor c;
    uint16_t kind = find_record(pdb, STREAM_TYPES, type, &c);
    bool is_newer = kind == LF_CLASS2 || kind == LF_STRUCTURE2;
    if (!is_newer && kind != LF_CLASS && kind != LF_STRUCTURE && kind != LF_INTERFACE &&
        kind != LF_UNION)
        return "";
    cursor_bytes(&c, kind == LF_UNION ? 8 : 16);
    if (is_newer)
        skip_number(&c); // of members
    skip_number(&c);     // of bytes
    return cursor_string(&c);
}

static const char *namespace_name(struct pdb *pdb, uint32_t id)
{
    struct cursor c;
    if (find_record(pdb, STREAM_IDS, id, &c) != LF_STRING_ID)
        return "";
    cursor_le32(&c);
    return cursor_string(&c);
}

static uint32_t exported_id(struct pdb *pdb, const char *unit_name, uint32_t local)
{
    vec_each (unit, &pdb->units) {
        if (!unit_name || strcasecmp(unit->name, unit_name))
            continue;
        for (struct cursor c = pdb_subsection(pdb, unit, SUBSECTION_EXPORTS); cursor_left(&c);) {
            uint32_t own = cursor_le32(&c), global = cursor_le32(&c);
            if (own == local)
                return global;
        }
        break;
    }
    return 0;
}

// Link-time code generation inlines across units. The id then says which of the units that this
// one imports from, and which import.
static uint32_t imported_id(struct pdb *pdb, struct pdb_unit *unit, uint32_t id)
{
    struct cursor c = pdb_subsection(pdb, unit, SUBSECTION_IMPORTS);
    for (uint32_t source = 0; cursor_left(&c); source++) {
        uint32_t name = cursor_le32(&c);
        struct cursor imports = cursor_take(&c, (uint64_t)cursor_le32(&c) * 4);
        if (source == (id >> 20 & 0x7ff)) {
            cursor_seek(&imports, (uint64_t)(id & 0xfffff) * 4);
            return exported_id(pdb, pdb_string(pdb, name), cursor_le32(&imports));
        }
    }
    return 0;
}

const char *pdb_function_name(struct pdb *pdb, struct pdb_unit *unit, uint32_t id)
{
    struct cursor c;
    uint16_t kind = find_record(pdb, STREAM_IDS, id >> 31 ? imported_id(pdb, unit, id) : id, &c);
    if (kind != LF_FUNC_ID && kind != LF_MFUNC_ID)
        return NULL;
    uint32_t parent = cursor_le32(&c);
    cursor_le32(&c);
    const char *name = cursor_string(&c);
    const char *scope = kind == LF_MFUNC_ID ? class_name(pdb, parent) : namespace_name(pdb, parent);
    if (!*name)
        return NULL;
    DEFER(buffer_deinit) struct buffer text = {0};
    // Microsoft's compiler leaves its label for an anonymous namespace in these records.
    for (const char *label; (label = strstr(scope, "?A0x"));) {
        buffer_printf(&text, "%.*s`anonymous namespace'", (int)(label - scope), scope);
        scope = label + 4 + strspn(label + 4, "0123456789abcdef");
    }
    buffer_puts(&text, scope);
    return arena_printf(&pdb->arena, "%s%s%s", buffer_text(&text), text.size ? "::" : "", name);
}
