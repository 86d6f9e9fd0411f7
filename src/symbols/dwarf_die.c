#include "symbols/dwarf_die.h"

#include "base/strings.h"

bool die_is_named_scope(int tag)
{
    return tag == DW_TAG_namespace || tag == DW_TAG_class_type || tag == DW_TAG_structure_type ||
           tag == DW_TAG_union_type || tag == DW_TAG_module || tag == DW_TAG_subprogram;
}

const char *die_string(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

uint64_t die_number(Dwarf_Die *die, unsigned name, uint64_t fallback)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : fallback;
}

Dwarf_Die die_declaration(Dwarf_Die die)
{
    Dwarf_Attribute link;
    for (unsigned hops = 0; hops < 8; hops++) {
        Dwarf_Die next;
        if ((!dwarf_attr(&die, DW_AT_abstract_origin, &link) &&
             !dwarf_attr(&die, DW_AT_specification, &link)) ||
            !dwarf_formref_die(&link, &next))
            break;
        die = next;
    }
    return die;
}

// gcc gives a closure's type no name, nor any other mark.
static const char *name_unnamed(Dwarf_Die *scope)
{
    Dwarf_Die child;
    if (dwarf_tag(scope) == DW_TAG_namespace)
        return "(anonymous namespace)";
    for (int end = dwarf_child(scope, &child); !end; end = dwarf_siblingof(&child, &child)) {
        const char *name = dwarf_diename(&child);
        if (name && (string_starts(name, "operator()") || string_starts(name, "~<lambda>")))
            return "{lambda}";
    }
    return "{unnamed type}";
}

// A DIE has no link to its parent, but lies between it and its sibling.
void die_append_scopes(Dwarf_Die *declaration, struct buffer *out)
{
    Dwarf_Die scope, next;
    if (!dwarf_diecu(declaration, &scope, NULL, NULL))
        return;
    for (unsigned depth = 0; depth < DEEPEST_NESTING && dwarf_child(&scope, &next) == 0; depth++) {
        do
            scope = next;
        while (dwarf_siblingof(&scope, &next) == 0 && next.addr <= declaration->addr);
        if (scope.addr >= declaration->addr)
            return;
        int tag = dwarf_tag(&scope);
        const char *name = dwarf_diename(&scope);
        if (die_is_named_scope(tag))
            buffer_printf(out, "%s::", name ? name : name_unnamed(&scope));
    }
}

bool die_flag(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    bool flag;
    return dwarf_formflag(dwarf_attr(die, name, &attribute), &flag) == 0 && flag;
}

bool die_follow(Dwarf_Die *die, unsigned name, Dwarf_Die *out)
{
    Dwarf_Attribute attribute;
    return dwarf_formref_die(dwarf_attr_integrate(die, name, &attribute), out) != NULL;
}
