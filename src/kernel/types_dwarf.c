// A vmlinux has thousands of units, so they are indexed only as far as a search has to go.
#include <dwarf.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/strings.h"
#include "kernel/types.h"

struct dwarf_types {
    Dwarf *dwarf;
    Dwarf_CU *unit; // the last one indexed
    bool exhausted;
    struct string_map offsets[2]; // by is_enum: name -> offset of the definition
};

static void index_unit(struct dwarf_types *types, Dwarf_Die *unit)
{
    Dwarf_Die die;
    for (int end = dwarf_child(unit, &die); !end; end = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        if (tag != DW_TAG_structure_type && tag != DW_TAG_union_type &&
            tag != DW_TAG_enumeration_type)
            continue;
        const char *name = dwarf_haschildren(&die) > 0 ? dwarf_diename(&die) : NULL;
        if (!name)
            continue;
        union map_value *slot =
            string_map_slot(&types->offsets[tag == DW_TAG_enumeration_type], name, strlen(name));
        if (!slot->number)
            slot->number = dwarf_dieoffset(&die);
    }
}

static uint64_t find(void *state, const char *name, bool is_enum)
{
    struct dwarf_types *types = state;
    const union map_value *found;
    while (!(found = string_map_find(&types->offsets[is_enum], name, strlen(name))) &&
           !types->exhausted) {
        Dwarf_Die unit;
        types->exhausted =
            dwarf_get_units(types->dwarf, types->unit, &types->unit, NULL, NULL, &unit, NULL) != 0;
        if (!types->exhausted)
            index_unit(types, &unit);
    }
    return found ? found->number : 0;
}

static bool type_of(Dwarf_Die *die, Dwarf_Die *out)
{
    Dwarf_Attribute attribute;
    return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), out) != NULL;
}

static uint64_t number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
    return value;
}

static uint64_t member_within(Dwarf_Die type, const char *name, uint64_t *offset, int depth,
                              size_t *looked_at)
{
    Dwarf_Die die, inner;
    if (depth > TYPE_NESTING_LIMIT || dwarf_peel_type(&type, &type) != 0)
        return 0;
    if (dwarf_tag(&type) == DW_TAG_array_type)
        return type_of(&type, &inner) ? member_within(inner, name, offset, depth + 1, looked_at)
                                      : 0;
    for (int end = dwarf_child(&type, &die); !end; end = dwarf_siblingof(&die, &die)) {
        if (++*looked_at >= TYPE_SEARCH_LIMIT)
            break;
        if (dwarf_tag(&die) != DW_TAG_member || !type_of(&die, &inner))
            continue;
        const char *own = dwarf_diename(&die);
        uint64_t found = string_equal(own, name) ? dwarf_dieoffset(&inner) : 0;
        if (!own)
            found = member_within(inner, name, offset, depth + 1, looked_at);
        if (found) {
            *offset += number_of(&die, DW_AT_data_member_location);
            return found;
        }
    }
    return 0;
}

static bool die_at(void *state, uint64_t offset, Dwarf_Die *out)
{
    return dwarf_offdie(((struct dwarf_types *)state)->dwarf, offset, out) != NULL;
}

static uint64_t member(void *state, uint64_t type, const char *name, uint64_t *offset)
{
    Dwarf_Die die;
    return die_at(state, type, &die) ? member_within(die, name, offset, 0, &(size_t){0}) : 0;
}

static uint64_t size(void *state, uint64_t type)
{
    Dwarf_Die die;
    Dwarf_Word bytes;
    return die_at(state, type, &die) && dwarf_aggregate_size(&die, &bytes) == 0 ? bytes : 0;
}

static bool constant(void *state, uint64_t type, const char *name, uint64_t *out)
{
    Dwarf_Die die;
    if (!die_at(state, type, &die))
        return false;
    for (int end = dwarf_child(&die, &die); !end; end = dwarf_siblingof(&die, &die)) {
        if (string_equal(dwarf_diename(&die), name)) {
            *out = number_of(&die, DW_AT_const_value);
            return true;
        }
    }
    return false;
}

static void destroy(void *state)
{
    struct dwarf_types *types = state;
    string_map_deinit(&types->offsets[false]);
    string_map_deinit(&types->offsets[true]);
    free(types);
}

struct kernel_types *types_from_dwarf(Dwarf *dwarf)
{
    static const struct type_source source = {find, member, size, constant, NULL, destroy};
    struct dwarf_types *types = xcalloc(1, sizeof *types);
    types->dwarf = dwarf;
    return types_create(&source, types);
}
