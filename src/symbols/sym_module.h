// A module's names and unwind rules from a Breakpad .sym file.
#pragma once

#include "format/breakpad_sym.h"
#include "symbols/reader.h"

// The file that matches the module, from the folders or else, if `download`, the server; or NULL.
struct sym_module *sym_module_open(struct symbols *symbols, const struct module *module,
                                   bool download);
// These have the shapes that a module_reader wants.
void sym_module_close(void *state); // accepts NULL
void sym_module_add_symbols(void *state, struct symbol_table *table);
void sym_module_add_frames(void *state, uint64_t address, frame_vec *frames);

const struct sym_file *sym_module_file(struct sym_module *module); // passes NULL through
// For an ELF module that is named by a .sym file instead of its binary; else NULL.
struct sym_module *sym_module_standing_in(struct symbols *symbols, const struct module *module);
