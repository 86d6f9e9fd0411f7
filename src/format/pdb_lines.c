// The line tables of a PDB's units, read only for the addresses that are asked about.
#include "format/ordered.h"
#include "format/pdb.h"

enum {
    FIRST_SUBSECTION = 0xf1,
    SUBSECTION_KINDS = 8,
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

static struct cursor all_subsections(const struct pdb_unit *unit)
{
    return cursor_slice(&unit->bytes, (uint64_t)unit->symbols_size + unit->old_lines_size,
                        unit->lines_size);
}

static uint32_t next_subsection(struct cursor *c, struct cursor *out)
{
    uint32_t kind = cursor_le32(c);
    *out = cursor_take(c, cursor_le32(c));
    cursor_align(c, 4);
    return kind;
}

static void load_unit(struct pdb *pdb, struct pdb_unit *unit)
{
    if (unit->subsections)
        return;
    struct cursor found[SUBSECTION_KINDS] = {0}, subsection;
    unit->bytes = msf_stream(&pdb->msf, unit->stream, &pdb->arena);
    for (struct cursor c = all_subsections(unit); cursor_left(&c);) {
        uint32_t index = next_subsection(&c, &subsection) - FIRST_SUBSECTION;
        if (index < SUBSECTION_KINDS && !found[index].size)
            found[index] = subsection;
    }
    unit->subsections = arena_copy(&pdb->arena, found, sizeof found);
}

struct pdb_unit *pdb_unit_at(struct pdb *pdb, uint32_t linked_rva)
{
    const struct pdb_contribution *part = ORDERED_COVERING(&pdb->contributions, linked_rva);
    if (!part || part->unit >= pdb->units.count)
        return NULL;
    load_unit(pdb, &pdb->units.items[part->unit]);
    return &pdb->units.items[part->unit];
}

struct cursor pdb_subsection(struct pdb *pdb, struct pdb_unit *unit, uint32_t kind)
{
    load_unit(pdb, unit);
    return unit->subsections[kind - FIRST_SUBSECTION];
}

const char *pdb_file_name(struct pdb *pdb, struct pdb_unit *unit, uint32_t file)
{
    struct cursor files = pdb_subsection(pdb, unit, SUBSECTION_FILES);
    cursor_seek(&files, file);
    uint32_t name = cursor_le32(&files);
    return files.failed ? NULL : pdb_string(pdb, name);
}

bool pdb_find_line(struct pdb *pdb, uint32_t rva, const char **file, uint32_t *line)
{
    rva = pdb_linked_rva(pdb, rva);
    struct pdb_unit *unit = pdb_unit_at(pdb, rva);
    if (!unit)
        return false;
    struct line_match best = {0};
    for (struct cursor c = all_subsections(unit), lines; cursor_left(&c) && !best.found;)
        if (next_subsection(&c, &lines) == SUBSECTION_LINES)
            search_lines(pdb, lines, rva, &best);
    *file = best.line ? pdb_file_name(pdb, unit, best.file) : NULL;
    *line = *file ? best.line : 0;
    return *file != NULL;
}
