// An index of a module's global names, from one pass over its DWARF.
#include <string.h>

#include "symbols/variables_state.h"

struct indexer {
    struct name_index *index;
    struct buffer prefix;
    struct map declared; // DIE -> its qualified name, for the definitions that point to it
    struct map visited;  // units
};

static void add(struct indexer *indexer, const char *name, struct named_die entry)
{
    struct name_index *index = indexer->index;
    union map_value *slot = string_map_slot(&index->by_name, name, strlen(name));
    entry.next = slot->pointer;
    entry.name = string_map_intern(&index->by_name, name, strlen(name));
    slot->pointer = arena_copy(&index->arena, &entry, sizeof entry);
    vec_push(&index->all, (struct named_die *)slot->pointer);
}

// Whether a variable's place does not depend on a frame.
static bool is_static(Dwarf_Die *die)
{
    Dwarf_Attribute attribute;
    Dwarf_Block block; // which a location list is not
    Dwarf_Op *ops;
    size_t count;
    if (!dwarf_attr(die, DW_AT_location, &attribute) || dwarf_formblock(&attribute, &block) ||
        dwarf_getlocation(&attribute, &ops, &count) || !count)
        return false;
    uint8_t last = ops[count - 1].atom;
    return last == DW_OP_addr || last == DW_OP_addrx || last == DW_OP_GNU_addr_index ||
           last == DW_OP_form_tls_address || last == DW_OP_GNU_push_tls_address;
}

static void index_children(struct indexer *indexer, Dwarf_Die *parent, unsigned depth,
                           bool in_function);

static void index_inside(struct indexer *indexer, Dwarf_Die *die, unsigned depth, bool in_function)
{
    buffer_puts(&indexer->prefix, "::");
    index_children(indexer, die, depth + 1, in_function);
}

static void index_enumerators(struct indexer *indexer, Dwarf_Die *die, size_t outer_size)
{
    const struct buffer *prefix = &indexer->prefix;
    Dwarf_Die child;
    for (bool more = die_first(die, &child); more; more = die_next(&child)) {
        const char *name = dwarf_diename(&child);
        if (!name || dwarf_tag(&child) != DW_TAG_enumerator)
            continue;
        struct named_die entry = {.kind = NAME_ENUMERATOR, .die = child, .enumeration = *die};
        SCOPED(free) char *inside = xasprintf("%s::%s", buffer_text(prefix), name);
        SCOPED(free) char *beside = xasprintf("%.*s%s", (int)outer_size, buffer_text(prefix), name);
        if (prefix->size > outer_size)
            add(indexer, inside, entry);
        if (!die_flag(die, DW_AT_enum_class))
            add(indexer, beside, entry);
    }
}

// Makes the prefix the qualified name of a variable or function. False if it has none.
static bool qualify(struct indexer *indexer, Dwarf_Die *die, bool in_function)
{
    const char *name = die_string(die, DW_AT_name);
    if (!name)
        return false;
    Dwarf_Die declaration = die_declaration(*die);
    if (declaration.addr != die->addr && !in_function) {
        const char *known = map_get(&indexer->declared, (uintptr_t)declaration.addr);
        if (known) {
            buffer_truncate(&indexer->prefix, 0);
            name = known;
        }
    }
    buffer_puts(&indexer->prefix, name);
    if (declaration.addr == die->addr && indexer->prefix.size > strlen(name) && !in_function)
        map_slot(&indexer->declared, (uintptr_t)die->addr)->pointer =
            arena_strdup(&indexer->index->arena, buffer_text(&indexer->prefix));
    return true;
}

static void index_variable(struct indexer *indexer, Dwarf_Die *die, bool in_function)
{
    if ((in_function && !is_static(die)) || !qualify(indexer, die, in_function))
        return;
    if (dwarf_hasattr(die, DW_AT_location) || dwarf_hasattr(die, DW_AT_const_value) ||
        !die_flag(die, DW_AT_declaration))
        add(indexer, buffer_text(&indexer->prefix), (struct named_die){.die = *die});
    if (in_function)
        add(indexer, die_string(die, DW_AT_name),
            (struct named_die){.kind = NAME_INNER_STATIC, .die = *die});
}

static void index_unit(struct indexer *indexer, Dwarf_Die *unit, unsigned depth)
{
    if (!map_slot(&indexer->visited, (uintptr_t)unit->addr)->number++)
        index_children(indexer, unit, depth + 1, false);
}

static void index_entry(struct indexer *indexer, Dwarf_Die *die, unsigned depth, bool in_function)
{
    struct buffer *prefix = &indexer->prefix;
    size_t outer_size = prefix->size;
    int tag = dwarf_tag(die);
    const char *name;
    Dwarf_Die other;
    switch (tag) {
    case DW_TAG_member:
        if (die_flag(die, DW_AT_declaration))
            index_variable(indexer, die, false);
        break;
    case DW_TAG_variable:
        index_variable(indexer, die, in_function);
        break;
    case DW_TAG_subprogram:
        if (!qualify(indexer, die, false) || die_flag(die, DW_AT_declaration))
            break;
        add(indexer, buffer_text(prefix), (struct named_die){.kind = NAME_FUNCTION, .die = *die});
        index_inside(indexer, die, depth, true);
        break;
    case DW_TAG_lexical_block:
        index_children(indexer, die, depth + 1, true);
        break;
    case DW_TAG_imported_unit:
        if (die_follow(die, DW_AT_import, &other))
            index_unit(indexer, &other, depth);
        break;
    case DW_TAG_namespace:
        if ((name = dwarf_diename(die)))
            buffer_printf(prefix, "%s::", name);
        index_children(indexer, die, depth + 1, false);
        break;
    case DW_TAG_base_type:
    case DW_TAG_typedef:
    case DW_TAG_enumeration_type:
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
        name = dwarf_diename(die);
        buffer_puts(prefix, name ? name : "");
        if (name && !die_flag(die, DW_AT_declaration))
            add(indexer, in_function ? name : buffer_text(prefix),
                (struct named_die){.kind = NAME_TYPE, .die = *die});
        if (tag == DW_TAG_enumeration_type)
            index_enumerators(indexer, die, in_function ? 0 : outer_size);
        else if (name && dwarf_haschildren(die) > 0)
            index_inside(indexer, die, depth, false);
        break;
    }
}

static void index_children(struct indexer *indexer, Dwarf_Die *parent, unsigned depth,
                           bool in_function)
{
    if (depth > DEEPEST_NESTING)
        return;
    SCOPED(free) char *prefix = xstrdup(buffer_text(&indexer->prefix));
    Dwarf_Die child;
    for (bool more = die_first(parent, &child); more; more = die_next(&child)) {
        index_entry(indexer, &child, depth, in_function);
        buffer_truncate(&indexer->prefix, 0);
        buffer_puts(&indexer->prefix, prefix);
    }
}

struct name_index *name_index_of(struct variables *variables, const struct module *module)
{
    struct name_index *index = map_get(&variables->indexes, module->start);
    if (index)
        return index;
    index = map_slot(&variables->indexes, module->start)->pointer = xcalloc(1, sizeof *index);
    struct elf_module *elf = elf_module_of(variables->symbols, module);
    Dwarf *dwarf = elf ? elf_module_dwarf(elf) : NULL;
    struct indexer indexer = {.index = index};
    Dwarf_Die die, split;
    uint8_t kind;
    for (Dwarf_CU *unit = NULL;
         dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, &kind, &die, &split) == 0;)
        index_unit(&indexer, kind == DW_UT_skeleton && split.addr ? &split : &die, 0);
    buffer_deinit(&indexer.prefix);
    map_deinit(&indexer.declared);
    map_deinit(&indexer.visited);
    return index;
}

void name_indexes_drop(struct variables *variables)
{
    map_each (entry, &variables->indexes) {
        struct name_index *index = entry->value.pointer;
        string_map_deinit(&index->by_name);
        vec_deinit(&index->all);
        arena_deinit(&index->arena);
        free(index);
    }
    map_deinit(&variables->indexes);
    variables->indexes = (struct map){0};
}
