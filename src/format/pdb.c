// The layouts are those of LLVM's "The PDB File Format" and Microsoft's cvinfo.h.
#include "format/pdb.h"

#include "format/ordered.h"

enum {
    STREAM_INFO = 1,
    STREAM_DBI = 3,
    GUID_SIZE = 16,
    MOVE_SIZE = 8,
    SECTION_ALIGNMENT = 4096,
    MAP_ENTRY_SIZE = 20,
    MAP_EXECUTE = 4,
};

// Positions in `debug_streams`.
enum {
    DEBUG_FPO = 0,
    DEBUG_MOVES = 3,
    DEBUG_SECTIONS = 5,
    DEBUG_FRAME_DATA = 9,
    DEBUG_LINKED_SECTIONS = 10,
};

#define CONTRIBUTIONS_VERSION_2 (0xeffe0000U + 20140516)

static struct cursor debug_stream(struct pdb *pdb, size_t which)
{
    return msf_stream(&pdb->msf, pdb->debug_streams[which], &pdb->arena);
}

uint32_t pdb_section_rva(const struct pdb *pdb, uint16_t section, uint32_t offset)
{
    const struct pe_sections *sections = &pdb->linked_sections;
    return section && section <= sections->count ? sections->items[section - 1].rva + offset : 0;
}

uint32_t pdb_linked_rva(const struct pdb *pdb, uint32_t rva)
{
    size_t count = cursor_left(&pdb->moves) / MOVE_SIZE;
    if (!count)
        return rva;
    size_t end = ordered_up_to(pdb->moves.data, count, MOVE_SIZE, rva);
    struct cursor move = cursor_slice(&pdb->moves, (end - 1) * MOVE_SIZE, MOVE_SIZE);
    uint32_t start = cursor_le32(&move), linked = cursor_le32(&move);
    return linked ? linked + (rva - start) : 0;
}

const char *pdb_string(const struct pdb *pdb, uint32_t offset)
{
    struct cursor c = pdb->strings;
    cursor_seek(&c, offset);
    const char *text = cursor_string(&c);
    return *text ? text : NULL;
}

// `info` is at the hash table of named streams.
static void find_strings(struct pdb *pdb, struct cursor info)
{
    struct cursor names = cursor_take(&info, cursor_le32(&info));
    uint32_t count = cursor_le32(&info);
    cursor_le32(&info);
    for (int bit_vector = 0; bit_vector < 2; bit_vector++)
        cursor_bytes(&info, (uint64_t)cursor_le32(&info) * 4);
    for (uint32_t i = 0; i < count && !info.failed; i++) {
        struct cursor name = names;
        cursor_seek(&name, cursor_le32(&info));
        uint32_t index = cursor_le32(&info);
        if (strcmp(cursor_string(&name), "/names") == 0) {
            struct cursor table = msf_stream(&pdb->msf, index, &pdb->arena);
            cursor_bytes(&table, 8);
            pdb->strings = cursor_take(&table, cursor_le32(&table));
            return;
        }
    }
}

static void read_units(struct pdb *pdb, struct cursor c)
{
    while (cursor_left(&c) && pdb->units.count <= UINT16_MAX) {
        struct pdb_unit unit = {0};
        cursor_bytes(&c, 34);
        unit.stream = cursor_le16(&c);
        unit.symbols_size = cursor_le32(&c);
        unit.old_lines_size = cursor_le32(&c);
        unit.lines_size = cursor_le32(&c);
        cursor_bytes(&c, 16);
        unit.name = cursor_string(&c);
        cursor_string(&c);
        if (!c.failed)
            vec_push(&pdb->units, unit);
        cursor_align(&c, 4);
    }
}

static void read_contributions(struct pdb *pdb, struct cursor c)
{
    size_t record_size = cursor_le32(&c) == CONTRIBUTIONS_VERSION_2 ? 32 : 28;
    while (cursor_left(&c) >= record_size) {
        struct cursor record = cursor_take(&c, record_size);
        uint16_t section = (uint16_t)cursor_le32(&record);
        uint32_t rva = pdb_section_rva(pdb, section, cursor_le32(&record));
        uint32_t size = cursor_le32(&record);
        cursor_le32(&record);
        if (rva && size)
            vec_push(&pdb->contributions, {rva, size, cursor_le16(&record)});
    }
    vec_sort(&pdb->contributions, ordered_compare);
}

// Some optimisers do not keep the linker's section headers. Its map has their sizes, in order.
static void lay_out_sections(struct cursor map, struct pe_sections *out)
{
    uint32_t rva = SECTION_ALIGNMENT;
    cursor_le32(&map);
    // The last entry is for absolute symbols.
    while (cursor_left(&map) > MAP_ENTRY_SIZE && out->count < COUNT_OF(out->items)) {
        bool executable = cursor_le16(&map) & MAP_EXECUTE;
        cursor_bytes(&map, MAP_ENTRY_SIZE - 6);
        uint32_t size = cursor_le32(&map);
        out->items[out->count++] =
            (struct pe_section){.rva = rva, .size = size, .executable = executable};
        rva += (uint32_t)ALIGN_UP((uint64_t)size, SECTION_ALIGNMENT);
    }
}

static void read_debug_header(struct pdb *pdb, struct cursor c, struct cursor section_map)
{
    for (size_t i = 0; i < COUNT_OF(pdb->debug_streams); i++)
        pdb->debug_streams[i] = cursor_left(&c) >= 2 ? cursor_le16(&c) : UINT16_MAX;
    pe_parse_sections(debug_stream(pdb, DEBUG_SECTIONS), &pdb->sections);
    pe_parse_sections(debug_stream(pdb, DEBUG_LINKED_SECTIONS), &pdb->linked_sections);
    pdb->moves = debug_stream(pdb, DEBUG_MOVES);
    if (!pdb->linked_sections.count && cursor_left(&pdb->moves))
        lay_out_sections(section_map, &pdb->linked_sections);
    if (!pdb->linked_sections.count)
        pdb->linked_sections = pdb->sections;
}

static bool read_dbi(struct pdb *pdb)
{
    struct cursor c = msf_stream(&pdb->msf, STREAM_DBI, &pdb->arena);
    cursor_seek(&c, 8);
    // Tools that rewrite a PDB raise the age in the info stream. This one stays the image's.
    uint32_t age = htole32(cursor_le32(&c));
    if (age)
        memcpy(pdb->id + GUID_SIZE, &age, sizeof age);
    cursor_seek(&c, 20);
    pdb->records_stream = cursor_le16(&c);
    cursor_seek(&c, 24);
    uint32_t units_size = cursor_le32(&c), contributions_size = cursor_le32(&c);
    uint32_t map_size = cursor_le32(&c);
    uint64_t unused = 0;
    for (int i = 0; i < 2; i++) // the files and the type servers
        unused += cursor_le32(&c);
    cursor_le32(&c);
    uint32_t debug_header_size = cursor_le32(&c);
    unused += cursor_le32(&c);
    cursor_seek(&c, 64);
    read_units(pdb, cursor_take(&c, units_size));
    struct cursor contributions = cursor_take(&c, contributions_size);
    struct cursor section_map = cursor_take(&c, map_size);
    cursor_bytes(&c, unused);
    read_debug_header(pdb, cursor_take(&c, debug_header_size), section_map);
    read_contributions(pdb, contributions);
    return !c.failed && pdb->sections.count;
}

struct error *pdb_parse(struct cursor file, struct pdb *out)
{
    *out = (struct pdb){0};
    if (file.size >= 4 && memcmp(file.data, "BSJB", 4) == 0)
        return error_new("is a portable PDB, which describes managed code");
    if (!msf_parse(file, &out->msf))
        return error_new("is not a PDB file, or is cut short");
    struct cursor info = msf_stream(&out->msf, STREAM_INFO, &out->arena);
    cursor_seek(&info, 8);
    cursor_read(&info, out->id + GUID_SIZE, PE_DEBUG_ID_SIZE - GUID_SIZE);
    cursor_read(&info, out->id, GUID_SIZE);
    if (info.failed || !read_dbi(out))
        return error_new("is a damaged PDB file");
    find_strings(out, info);
    return NULL;
}

void pdb_deinit(struct pdb *pdb)
{
    msf_deinit(&pdb->msf);
    vec_deinit(&pdb->units);
    vec_deinit(&pdb->contributions);
    vec_deinit(&pdb->types.offsets);
    vec_deinit(&pdb->ids.offsets);
    vec_deinit(&pdb->frames);
    arena_deinit(&pdb->arena);
}

static void read_fpo(struct pdb *pdb)
{
    enum {
        FRAME_NONFPO = 3
    };
    for (struct cursor c = debug_stream(pdb, DEBUG_FPO); cursor_left(&c) >= 16;) {
        struct frame_data *data = vec_push(&pdb->frames, {.rva = cursor_le32(&c)});
        data->size = cursor_le32(&c);
        data->locals = cursor_le32(&c) * 4;
        data->parameters = cursor_le16(&c) * 4;
        data->prologue = cursor_u8(&c);
        uint8_t bits = cursor_u8(&c);
        data->saved_registers = (bits & 7) * 4;
        data->saves_ebp = bits >> 4 & 1;
        data->has_ebp_frame = bits >> 6 == FRAME_NONFPO;
    }
}

static void read_frame_data(struct pdb *pdb)
{
    struct cursor c = debug_stream(pdb, DEBUG_FRAME_DATA);
    cursor_bytes(&c, cursor_left(&c) % 32); // some writers begin with a relocation
    while (cursor_left(&c)) {
        struct frame_data *data = vec_push(&pdb->frames, {.rva = cursor_le32(&c)});
        data->size = cursor_le32(&c);
        data->locals = cursor_le32(&c);
        data->parameters = cursor_le32(&c);
        cursor_le32(&c);
        data->program = pdb_string(pdb, cursor_le32(&c));
        data->prologue = cursor_le16(&c);
        data->saved_registers = cursor_le16(&c);
        cursor_le32(&c);
    }
}

const struct frame_data *pdb_find_frame_data(struct pdb *pdb, uint32_t rva, uint32_t *offset)
{
    if (!pdb->has_frames) {
        pdb->has_frames = true;
        read_fpo(pdb);
        read_frame_data(pdb);
        frame_data_sort(&pdb->frames);
    }
    rva = pdb_linked_rva(pdb, rva);
    const struct frame_data *data = frame_data_find(&pdb->frames, rva);
    *offset = data ? rva - data->rva : 0;
    return data;
}
