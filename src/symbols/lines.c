#include "symbols/lines.h"

#include <dwarf.h>
#include <string.h>

#include "base/map.h"
#include "base/strings.h"
#include "symbols/elf_module.h"

static bool is_file(const char *path, const char *file)
{
    if (!path || !string_ends(path, file))
        return false;
    size_t start = strlen(path) - strlen(file);
    return !start || path[start - 1] == '/';
}

// Tells apart the functions, and the inlined calls, that hold addresses.
static uint64_t scope_of(Dwarf_Die *unit, uint64_t address)
{
    SCOPED(free) Dwarf_Die *scopes = NULL;
    int count = dwarf_getscopes(unit, address, &scopes);
    for (int i = 0; i < count; i++)
        if (dwarf_tag(&scopes[i]) != DW_TAG_lexical_block)
            return dwarf_dieoffset(&scopes[i]);
    return 0;
}

struct search {
    const char *file;
    uint32_t wanted, best;
    struct map firsts; // scope → its lowest address for the best line
};

static void search_unit(struct search *search, Dwarf_Die *unit)
{
    Dwarf_Lines *lines;
    size_t count = 0;
    dwarf_getsrclines(unit, &lines, &count);
    for (size_t i = 0; i < count; i++) {
        Dwarf_Line *row = dwarf_onesrcline(lines, i);
        Dwarf_Addr address;
        bool is_statement, is_end;
        int line;
        if (dwarf_lineno(row, &line) || (uint32_t)line < search->wanted ||
            (uint32_t)line > search->best || dwarf_linebeginstatement(row, &is_statement) ||
            !is_statement || dwarf_lineendsequence(row, &is_end) || is_end ||
            dwarf_lineaddr(row, &address) || !address ||
            !is_file(dwarf_linesrc(row, NULL, NULL), search->file))
            continue;
        if ((uint32_t)line < search->best)
            map_deinit(&search->firsts);
        search->best = line;
        uint64_t *first = &map_slot(&search->firsts, scope_of(unit, address))->number;
        *first = *first ? MIN(*first, address) : address;
    }
}

void symbols_line_addresses(struct symbols *symbols, const struct module *module, const char *file,
                            uint32_t line, u64_vec *out)
{
    struct elf_module *elf = elf_module_of(symbols, module);
    Dwarf *dwarf = elf ? elf_module_dwarf(elf) : NULL;
    struct search search = {file, line, UINT32_MAX, {0}};
    Dwarf_Die unit;
    for (Dwarf_CU *cu = NULL; dwarf && !dwarf_get_units(dwarf, cu, &cu, NULL, NULL, &unit, NULL);)
        search_unit(&search, &unit);
    map_each (first, &search.firsts)
        vec_push(out, first->value.number + elf_module_bias(elf));
    map_deinit(&search.firsts);
}
