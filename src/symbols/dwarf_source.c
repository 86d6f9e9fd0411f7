#include "symbols/dwarf_source.h"

#include <dwarf.h>
#include <string.h>

#include "base/map.h"
#include "symbols/demangle.h"
#include "symbols/dwarf_die.h"

struct die_range {
    uint64_t start, end;
    Dwarf_Die die;
};

typedef VEC(struct die_range) die_range_vec;

struct dwarf_source {
    Dwarf *dwarf;
    die_range_vec units; // built only when .debug_aranges has no answer
    bool has_units;
    struct map functions; // unit's DIE -> die_range_vec
    struct map names;     // DIE -> name
    struct string_map strings;
};

struct dwarf_source *dwarf_source_create(Dwarf *dwarf)
{
    struct dwarf_source *source = xcalloc(1, sizeof *source);
    source->dwarf = dwarf;
    return source;
}

void dwarf_source_destroy(struct dwarf_source *source)
{
    if (!source)
        return;
    map_each (entry, &source->functions) {
        vec_deinit(entry->value.pointer);
        free(entry->value.pointer);
    }
    vec_deinit(&source->units);
    map_deinit(&source->functions);
    map_deinit(&source->names);
    string_map_deinit(&source->strings);
    free(source);
}

static void add_ranges(Dwarf_Die *die, die_range_vec *ranges)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;)
        if (start > 1 && start < end) // linkers leave discarded code at address 0 or 1
            vec_push(ranges, {start, end, *die});
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct die_range *)a)->start, ((const struct die_range *)b)->start);
}

static int compare_to_range(const void *key, const void *item)
{
    const struct die_range *range = item;
    uint64_t address = *(const uint64_t *)key;
    return address < range->start ? -1 : address >= range->end;
}

static bool find_range(const die_range_vec *ranges, uint64_t address, Dwarf_Die *out)
{
    const struct die_range *range = vec_search(ranges, &address, compare_to_range);
    if (range)
        *out = range->die;
    return range != NULL;
}

bool dwarf_source_unit(struct dwarf_source *source, uint64_t address, Dwarf_Die *out)
{
    if (dwarf_addrdie(source->dwarf, address, out) && dwarf_haspc(out, address) == 1)
        return true;
    if (!source->has_units) {
        source->has_units = true;
        Dwarf_Die die;
        for (Dwarf_CU *unit = NULL;
             dwarf_get_units(source->dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;)
            add_ranges(&die, &source->units);
        vec_sort(&source->units, compare_ranges);
    }
    return find_range(&source->units, address, out);
}

static void index_functions(Dwarf_Die *parent, unsigned depth, die_range_vec *functions)
{
    Dwarf_Die die;
    if (depth > DEEPEST_NESTING || dwarf_child(parent, &die) != 0)
        return;
    do {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram)
            add_ranges(&die, functions);
        if (die_is_named_scope(tag) || tag == DW_TAG_lexical_block)
            index_functions(&die, depth + 1, functions);
    } while (dwarf_siblingof(&die, &die) == 0);
}

static const die_range_vec *functions_of(struct dwarf_source *source, Dwarf_Die *unit)
{
    union map_value *slot = map_slot(&source->functions, (uintptr_t)unit->addr);
    if (!slot->pointer) {
        die_range_vec *functions = slot->pointer = xcalloc(1, sizeof *functions);
        Dwarf_Die split = {0}; // with -gsplit-dwarf, the functions are in a .dwo file
        dwarf_cu_info(unit->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL);
        index_functions(split.addr ? &split : unit, 0, functions);
        vec_sort(functions, compare_ranges);
    }
    return slot->pointer;
}

// Appends the inlined calls under `parent` that hold the address, outermost first.
static bool find_inlined(Dwarf_Die *parent, uint64_t address, unsigned depth, die_vec *calls)
{
    Dwarf_Die die;
    if (depth > DEEPEST_NESTING || dwarf_child(parent, &die) != 0)
        return false;
    do {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_inlined_subroutine && dwarf_haspc(&die, address) == 1) {
            vec_push(calls, die);
            find_inlined(&die, address, depth + 1, calls);
            return true;
        }
        // A block need not have addresses of its own.
        if (tag == DW_TAG_lexical_block && find_inlined(&die, address, depth + 1, calls))
            return true;
    } while (dwarf_siblingof(&die, &die) == 0);
    return false;
}

static const char *intern(struct dwarf_source *source, const struct buffer *text)
{
    return string_map_intern(&source->strings, buffer_text(text), text->size);
}

static const char *function_name(struct dwarf_source *source, Dwarf_Die *die)
{
    Dwarf_Die declaration = die_declaration(*die);
    const char *known = map_get(&source->names, (uintptr_t)declaration.addr);
    if (known)
        return known;
    const char *linked = die_string(die, DW_AT_linkage_name);
    if (!linked)
        linked = die_string(die, DW_AT_MIPS_linkage_name);
    const char *plain = die_string(die, DW_AT_name);
    DEFER(buffer_deinit) struct buffer name = {0};
    // In C, a linkage name is an alias for the assembler.
    if (linked && (!plain || (linked[0] == '_' && (linked[1] == 'Z' || linked[1] == 'R')))) {
        demangle(linked, &name);
    } else if (plain) {
        die_append_scopes(&declaration, &name);
        buffer_puts(&name, plain);
    } else {
        return NULL;
    }
    known = intern(source, &name);
    map_slot(&source->names, (uintptr_t)declaration.addr)->pointer = (void *)known;
    return known;
}

static const char *full_path(struct dwarf_source *source, Dwarf_Die *unit, const char *file)
{
    const char *folder = die_string(unit, DW_AT_comp_dir);
    if (!file || file[0] == '/' || !folder || folder[0] != '/')
        return file;
    DEFER(buffer_deinit) struct buffer path = {0};
    buffer_printf(&path, "%s/%s", folder, file);
    return intern(source, &path);
}

static struct frame line_at(struct dwarf_source *source, Dwarf_Die *unit, uint64_t address)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);
    int line;
    if (!row || dwarf_lineno(row, &line) != 0)
        return (struct frame){0};
    return (struct frame){.file = full_path(source, unit, dwarf_linesrc(row, NULL, NULL)),
                          .line = (uint32_t)line};
}

static struct frame call_site(struct dwarf_source *source, Dwarf_Die *unit, Dwarf_Die *call)
{
    struct frame site = {.line = (uint32_t)die_number(call, DW_AT_call_line, 0)};
    uint64_t index = die_number(call, DW_AT_call_file, UINT64_MAX);
    Dwarf_Files *files;
    size_t count;
    if (dwarf_getsrcfiles(unit, &files, &count) == 0 && index < count)
        site.file = full_path(source, unit, dwarf_filesrc(files, index, NULL, NULL));
    return site;
}

bool dwarf_source_function(struct dwarf_source *source, uint64_t address, Dwarf_Die *out)
{
    Dwarf_Die unit;
    return dwarf_source_unit(source, address, &unit) &&
           find_range(functions_of(source, &unit), address, out);
}

void dwarf_source_add_frames(struct dwarf_source *source, uint64_t address, frame_vec *frames)
{
    Dwarf_Die unit, function;
    if (!dwarf_source_unit(source, address, &unit))
        return;
    struct frame frame = line_at(source, &unit, address);
    if (find_range(functions_of(source, &unit), address, &function)) {
        DEFER(vec_deinit) die_vec calls = {0};
        find_inlined(&function, address, 0, &calls);
        for (size_t i = calls.count; i-- > 0;) {
            frame.function = function_name(source, &calls.items[i]);
            vec_push(frames, frame);
            frame = call_site(source, &unit, &calls.items[i]);
        }
        frame.function = function_name(source, &function);
    }
    vec_push(frames, frame);
}
