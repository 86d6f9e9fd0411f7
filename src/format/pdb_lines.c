// The line tables of a PDB's units, read only for the addresses that are asked about.
#include "format/ordered.h"
#include "format/pdb.h"

enum {
    SUBSECTION_LINES = 0xf2,
    SUBSECTION_FILES = 0xf4,
    LINE_MASK = 0xffffff,
    FIRST_MARKER_LINE = 0xf00f00, // such numbers only tell a debugger how to step
};

struct line_match {
    bool found;
    uint32_t offset, line, file;
};

static void search_lines(const struct pdb *pdb, struct cursor c, uint32_t rva,
                         struct line_match *best)
{
    uint32_t offset = cursor_le32(&c), start = pdb_section_rva(pdb, cursor_le16(&c), offset);
    cursor_le16(&c);
    if (rva - start >= cursor_le32(&c))
        return;
    while (cursor_left(&c)) {
        uint32_t file = cursor_le32(&c), count = cursor_le32(&c), size = cursor_le32(&c);
        struct cursor block = cursor_take(&c, (uint64_t)size - 12);
        for (uint32_t i = 0; i < count && cursor_left(&block) >= 8; i++) {
            uint32_t at = cursor_le32(&block), line = cursor_le32(&block) & LINE_MASK;
            if (at <= rva - start && line < FIRST_MARKER_LINE &&
                (!best->found || at >= best->offset))
                *best = (struct line_match){true, at, line, file};
        }
    }
}

bool pdb_find_line(struct pdb *pdb, uint32_t rva, const char **file, uint32_t *line)
{
    rva = pdb_linked_rva(pdb, rva);
    const struct pdb_contribution *part = ORDERED_COVERING(&pdb->contributions, rva);
    if (!part || part->unit >= pdb->units.count)
        return false;
    struct pdb_unit *unit = &pdb->units.items[part->unit];
    if (!unit->bytes.data && !unit->bytes.failed)
        unit->bytes = msf_stream(&pdb->msf, unit->stream, &pdb->arena);
    struct cursor c = cursor_slice(
        &unit->bytes, (uint64_t)unit->symbols_size + unit->old_lines_size, unit->lines_size);
    struct cursor files = {0};
    struct line_match best = {0};
    while (cursor_left(&c)) {
        uint32_t kind = cursor_le32(&c);
        struct cursor subsection = cursor_take(&c, cursor_le32(&c));
        cursor_align(&c, 4);
        if (kind == SUBSECTION_FILES)
            files = subsection;
        else if (kind == SUBSECTION_LINES && !best.found)
            search_lines(pdb, subsection, rva, &best);
    }
    cursor_seek(&files, best.file);
    uint32_t name = cursor_le32(&files);
    if (!best.line || files.failed)
        return false;
    *file = pdb_string(pdb, name);
    *line = best.line;
    return true;
}
