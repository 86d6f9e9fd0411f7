// The calls that were inlined at an address, from the records inside its function's symbol.
#include "format/pdb.h"

enum {
    S_INLINESITE = 0x114d,
    S_INLINESITE2 = 0x115d,
    SUBSECTION_INLINEES = 0xf6,
    DEEPEST_INLINING = 256,
};

// The operations of the program that maps a site's code to lines. Each has one operand but the
// last.
enum {
    SET_OFFSET = 1,
    SET_PART = 2,
    ADD_OFFSET = 3,
    SET_LENGTH = 4,
    SET_FILE = 5,
    ADD_LINE = 6,
    ADD_OFFSET_AND_LINE = 11,
    SET_LENGTH_AND_ADD_OFFSET = 12,
};

struct place {
    uint32_t file, line; // the line counts from the function's first
    bool has_file;
};

static uint32_t read_packed(struct cursor *c)
{
    uint32_t value = cursor_u8(c);
    if (value < 0x80)
        return value;
    bool is_long = value >= 0xc0;
    value = (value & 0x3f) << 8 | cursor_u8(c);
    return is_long ? value << 16 | __builtin_bswap16(cursor_le16(c)) : value;
}

static uint32_t with_sign(uint32_t value)
{
    return value & 1 ? -(value >> 1) : value >> 1;
}

// Whether the site holds the code at `wanted` bytes into the function. A run of code starts where
// the offset is moved to, and lasts for a given length or else up to the next run.
static bool find_place(struct cursor c, uint32_t wanted, struct place *out)
{
    struct place place = {0};
    uint32_t offset = 0, start = UINT32_MAX, part = 0;
    for (uint32_t operation; (operation = read_packed(&c));) {
        uint32_t operand = read_packed(&c);
        bool has_length = operation == SET_LENGTH_AND_ADD_OFFSET;
        if (operation == SET_OFFSET) {
            offset = operand;
        } else if (operation == SET_PART) {
            part = operand;
        } else if (operation == SET_FILE) {
            place.file = operand;
            place.has_file = true;
        } else if (operation == ADD_LINE) {
            place.line += with_sign(operand);
        } else if (operation == ADD_OFFSET_AND_LINE) {
            place.line += with_sign(operand >> 4);
            operand &= 15;
        }
        bool starts = has_length || operation == ADD_OFFSET || operation == ADD_OFFSET_AND_LINE;
        if (!starts && operation != SET_LENGTH)
            continue;
        offset += has_length ? read_packed(&c) : operand;
        if (part) // split off from the function, with offsets of its own
            continue;
        if (start <= wanted && wanted < offset)
            return true;
        *out = place;
        if (has_length && wanted - offset < operand)
            return true;
        start = starts && !has_length ? offset : UINT32_MAX;
    }
    return false;
}

static void set_source(struct pdb *pdb, struct pdb_unit *unit, uint32_t id, struct place place,
                       struct frame *frame)
{
    struct cursor c = pdb_subsection(pdb, unit, SUBSECTION_INLINEES);
    bool lists_files = cursor_le32(&c) == 1;
    while (cursor_left(&c)) {
        uint32_t listed = cursor_le32(&c), file = cursor_le32(&c), line = cursor_le32(&c);
        cursor_bytes(&c, lists_files ? (uint64_t)cursor_le32(&c) * 4 : 0);
        if (listed == id) {
            frame->file = pdb_file_name(pdb, unit, place.has_file ? place.file : file);
            frame->line = frame->file ? line + place.line : 0;
            return;
        }
    }
}

// Both a function's record and a site's tell where the records inside them end.
void pdb_find_inlines(struct pdb *pdb, uint32_t rva, pdb_frame_vec *frames)
{
    rva = pdb_linked_rva(pdb, rva);
    struct pdb_unit *unit = pdb_unit_at(pdb, rva);
    if (!unit || !pdb_subsection(pdb, unit, SUBSECTION_INLINEES).size)
        return;
    struct cursor c = cursor_slice(&unit->bytes, 0, unit->symbols_size);
    cursor_le32(&c);
    uint32_t start = 0;
    for (size_t limit = c.size; c.pos < limit && !c.failed && frames->count < DEEPEST_INLINING;) {
        struct cursor record = cursor_take(&c, cursor_le16(&c));
        uint16_t kind = cursor_le16(&record);
        bool is_site = kind == S_INLINESITE || kind == S_INLINESITE2, inside;
        if (!is_site && !pdb_is_procedure(kind))
            continue;
        cursor_le32(&record);
        uint32_t end = cursor_le32(&record), id = cursor_le32(&record);
        if (is_site) {
            struct place place = {0};
            cursor_bytes(&record, kind == S_INLINESITE2 ? 4 : 0);
            inside = start && find_place(record, rva - start, &place);
            const char *name = inside ? pdb_function_name(pdb, unit, id) : NULL;
            if (name)
                set_source(pdb, unit, id, place, vec_push(frames, {.function = name}));
        } else {
            uint32_t size = cursor_le32(&record);
            cursor_bytes(&record, 12);
            uint32_t offset = cursor_le32(&record);
            start = pdb_section_rva(pdb, cursor_le16(&record), offset);
            inside = rva - start < size;
        }
        if (inside)
            limit = MIN(limit, end);
        else if (end > c.pos)
            cursor_seek(&c, end);
    }
}
