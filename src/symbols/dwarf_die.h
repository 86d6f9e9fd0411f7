// Small questions about one DWARF entry.
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/buffer.h"
#include "base/vec.h"

enum {
    DEEPEST_NESTING = 128,
};

typedef VEC(Dwarf_Die) die_vec;

static inline bool die_first(Dwarf_Die *parent, Dwarf_Die *child)
{
    return dwarf_child(parent, child) == 0;
}

static inline bool die_next(Dwarf_Die *child)
{
    return dwarf_siblingof(child, child) == 0;
}

bool die_is_named_scope(int tag);
// These two also look in the entries that `die` is an instance or the definition of.
const char *die_string(Dwarf_Die *die, unsigned name);
bool die_follow(Dwarf_Die *die, unsigned name, Dwarf_Die *out);
uint64_t die_number(Dwarf_Die *die, unsigned name, uint64_t fallback);
bool die_flag(Dwarf_Die *die, unsigned name);
Dwarf_Die die_declaration(Dwarf_Die die);
void die_append_scopes(Dwarf_Die *declaration, struct buffer *out); // "outer::inner::"
