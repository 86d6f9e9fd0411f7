// ELF's symbol tables, and the index of functions in .eh_frame_hdr.
#pragma once

#include "symbols/elf_file.h"
#include "symbols/table.h"

// The link-time starts of the functions with unwind tables that are nearest to an address: the
// last one at or below it (else 0) and the first above it (else UINT64_MAX). Accepts NULL.
void elf_unwound_functions_around(const struct elf_file *binary, uint64_t address, uint64_t *below,
                                  uint64_t *above);

// Both return how many symbols they added, and accept NULL for either file.
// `binary` tells where functions without a size must end.
size_t elf_add_symtab(const struct elf_file *file, const struct elf_file *binary, uint64_t bias,
                      struct symbol_table *table);
// Goes by the dynamic segment, so it also works on an image from memory.
size_t elf_add_exports(const struct elf_file *binary, uint64_t bias, struct symbol_table *table);
