// A module's symbols, indexed by address. Names stay raw until one is asked for.
#pragma once

#include "base/vec.h"

struct table_symbol {
    uint64_t address;
    const char *name; // must outlive the table
    uint32_t size;    // a symbol of size 0 covers only its own address
    bool is_function;
    bool is_local;
    bool is_indirect; // see struct symbol
    bool is_verbatim; // the name is ready for people: it is not demangled or trimmed
    bool runs_on;     // the size is only a limit: it ends at the next symbol, if that is sooner
};

struct symbol_table {
    VEC(struct table_symbol) symbols; // readers push these in any order
};

void symbol_table_deinit(struct symbol_table *table);
void symbol_table_finish(struct symbol_table *table); // once all symbols are in
// The innermost symbol that covers the address, under its most familiar alias; or NULL.
const struct table_symbol *symbol_table_covering(const struct symbol_table *table,
                                                 uint64_t address);
