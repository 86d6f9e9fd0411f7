// The CodeView records that name functions and variables.
#include "format/ordered.h"
#include "format/pdb.h"

enum {
    S_LDATA32 = 0x110c,
    S_GDATA32 = 0x110d,
    S_PUB32 = 0x110e,
    S_LPROC32 = 0x110f,
    S_GPROC32 = 0x1110,
    S_SEPCODE = 0x1132,
    S_LPROC32_ID = 0x1146,
    S_GPROC32_ID = 0x1147,
    MOST_ALIASES = 8,
    LARGEST_VARIABLE = 4096, // sizes are in the type records, which are not read
};

struct collector {
    struct pdb *pdb;
    pdb_symbol_vec *out;
    const char *procedure; // the latest, whose separated parts follow it
};

static uint32_t read_address(const struct pdb *pdb, struct cursor *record)
{
    uint32_t offset = cursor_le32(record);
    return pdb_section_rva(pdb, cursor_le16(record), offset);
}

static const char *read_name(struct pdb *pdb, struct cursor *record)
{
    return arena_strdup(&pdb->arena, cursor_string(record));
}

// Nothing that starts in a contribution goes beyond it.
static uint32_t room_at(const struct pdb *pdb, uint32_t rva)
{
    const struct pdb_contribution *part = ORDERED_COVERING(&pdb->contributions, rva);
    const struct pe_section *section = pe_section_at(&pdb->linked_sections, rva);
    if (part)
        return part->rva + part->size - rva;
    return section ? section->rva + section->size - rva : 0;
}

bool pdb_is_procedure(uint16_t record_kind)
{
    return record_kind == S_LPROC32 || record_kind == S_GPROC32 || record_kind == S_LPROC32_ID ||
           record_kind == S_GPROC32_ID;
}

static void read_record(struct collector *collector, uint16_t kind, struct cursor record)
{
    struct pdb *pdb = collector->pdb;
    struct pdb_symbol symbol = {.is_function = true};
    if (pdb_is_procedure(kind)) {
        cursor_bytes(&record, 12);
        symbol.size = cursor_le32(&record);
        cursor_bytes(&record, 12);
        symbol.rva = read_address(pdb, &record);
        cursor_u8(&record);
        collector->procedure = symbol.name = read_name(pdb, &record);
    } else if (kind == S_SEPCODE) {
        cursor_bytes(&record, 8);
        symbol.size = cursor_le32(&record);
        cursor_le32(&record);
        uint32_t offset = cursor_le32(&record);
        cursor_le32(&record);
        symbol.rva = pdb_section_rva(pdb, cursor_le16(&record), offset);
        symbol.name = collector->procedure;
    } else if (kind == S_PUB32 || kind == S_LDATA32 || kind == S_GDATA32) {
        cursor_le32(&record);
        symbol.rva = read_address(pdb, &record);
        symbol.name = read_name(pdb, &record);
        const struct pe_section *section = pe_section_at(&pdb->linked_sections, symbol.rva);
        symbol.is_public = kind == S_PUB32;
        if (kind == S_LDATA32 && section && section->executable)
            return; // a jump table, which would hide the rest of its function
        symbol.is_function = symbol.is_public && section && section->executable;
        symbol.size = room_at(pdb, symbol.rva);
        if (!symbol.is_function)
            symbol.size = MIN(symbol.size, LARGEST_VARIABLE);
    }
    if (symbol.rva && symbol.name && *symbol.name && !record.failed)
        vec_push(collector->out, symbol);
}

static void read_records(struct pdb *pdb, struct cursor c, pdb_symbol_vec *out)
{
    struct collector collector = {pdb, out, NULL};
    while (cursor_left(&c) >= 4) {
        struct cursor record = cursor_take(&c, cursor_le16(&c));
        uint16_t kind = cursor_le16(&record);
        read_record(&collector, kind, record);
    }
    pdb->damaged |= c.failed;
}

// Replaces symbols at their linked addresses with a symbol for each run that they became.
static void follow_moves(struct pdb *pdb, pdb_symbol_vec *symbols)
{
    DEFER(vec_deinit) pdb_symbol_vec linked = *symbols;
    *symbols = (pdb_symbol_vec){0};
    vec_sort(&linked, ordered_compare);
    for (struct cursor c = pdb->moves; cursor_left(&c) >= 16;) {
        uint32_t rva = cursor_le32(&c), from = cursor_le32(&c);
        struct cursor next = c;
        uint32_t end = cursor_le32(&next);
        if (!from || end <= rva)
            continue;
        uint32_t size = end - rva;
        size_t i = ORDERED_UP_TO(&linked, from);
        i -= i > 0;
        // A function and its public symbol start together.
        for (int ties = 0;
             ties < MOST_ALIASES && i && linked.items[i - 1].rva == linked.items[i].rva; ties++)
            i--;
        for (; i < linked.count && linked.items[i].rva < (uint64_t)from + size; i++) {
            struct pdb_symbol part = linked.items[i];
            uint32_t start = MAX(part.rva, from);
            if (start - part.rva >= part.size || symbols->count > linked.count + c.size)
                continue;
            part.size = MIN(part.size - (start - part.rva), size - (start - from));
            part.rva = rva + (start - from);
            struct pdb_symbol *last = symbols->count ? vec_last(symbols) : NULL;
            if (last && last->name == part.name && last->rva + last->size == part.rva)
                last->size += part.size;
            else
                vec_push(symbols, part);
        }
    }
}

void pdb_read_symbols(struct pdb *pdb, pdb_symbol_vec *out)
{
    uint64_t budget = pdb->msf.file.size; // units that share a stream must not multiply the work
    vec_each (unit, &pdb->units) {
        if (unit->symbols_size <= 4 || unit->symbols_size > budget)
            continue;
        DEFER(arena_deinit) struct arena scratch = {0};
        struct cursor stream = msf_stream(&pdb->msf, unit->stream, &scratch);
        budget -= MIN(budget, stream.size);
        read_records(pdb, cursor_slice(&stream, 4, unit->symbols_size - 4), out);
    }
    DEFER(arena_deinit) struct arena scratch = {0};
    if (pdb->records_stream != UINT16_MAX)
        read_records(pdb, msf_stream(&pdb->msf, pdb->records_stream, &scratch), out);
    if (cursor_left(&pdb->moves))
        follow_moves(pdb, out);
}
