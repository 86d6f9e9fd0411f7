// What the unwinder needs of a Windows module: its image, and its PDB or .sym file.
#pragma once

#include "format/breakpad_sym.h"
#include "format/pe.h"
#include "symbols/symbols.h"

// From the dump or else a matching file; NULL if there is neither.
const struct pe_image *pe_module_image(struct symbols *symbols, const struct module *module);
// NULL unless the module's names come from one.
const struct sym_file *pe_module_sym(struct symbols *symbols, const struct module *module);
// `offset` is how far into the record's code the address lies.
const struct frame_data *pe_module_frame_data(struct symbols *symbols, const struct module *module,
                                              uint64_t address, uint32_t *offset);
