// The kernel's own compressed table of symbols (scripts/kallsyms.c), in a copy of its image.
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "base/vec.h"

struct kernel_symbol {
    uint64_t address;
    const char *name; // NULL begins a stretch whose names are lost
    bool is_code;
};

typedef VEC(struct kernel_symbol) kernel_symbol_vec;

// Where the parts of the table are, as offsets into the image.
struct kallsyms_layout {
    uint64_t count, names, token_table, token_index, offsets, relative_base;
};

// For kernels before 6.0, whose VMCOREINFO does not say.
bool kallsyms_search(const struct cursor *image, struct kallsyms_layout *out);

// Appends the symbols, by address. `*whole` is false if damage cost some of them.
void kallsyms_decode(const struct cursor *image, const struct kallsyms_layout *layout,
                     struct arena *arena, kernel_symbol_vec *out, bool *whole);

// The address of an exported symbol, from the table by which modules are linked; or 0. That has
// variables even where kallsyms has only functions. `image` begins at the address `base`.
uint64_t kallsyms_export(const struct cursor *image, uint64_t base, const char *name);
