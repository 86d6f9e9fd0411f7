// An ELF module's debug information and unwind tables, for those who need more than names.
#pragma once

#include <elfutils/libdw.h>

#include "symbols/symbols.h"

// NULL if the module is not ELF or nothing of it could be found. It belongs to the symbols.
struct elf_module *elf_module_of(struct symbols *symbols, const struct module *module);

// The target's address is the link-time address plus this.
uint64_t elf_module_bias(const struct elf_module *module);
// NULL without debug information. A dwz alt file is already attached.
Dwarf *elf_module_dwarf(struct elf_module *module);
// The function, not an inlined call, that holds one of the target's addresses.
bool elf_module_function(struct elf_module *module, uint64_t address, Dwarf_Die *out);
// The rules at one of the target's addresses, from .eh_frame or else .debug_frame; or NULL.
// The caller frees it.
Dwarf_Frame *elf_module_cfi_frame(struct elf_module *module, uint64_t address);
// In Go code: how far the function has lowered the stack pointer since its entry.
bool elf_module_go_frame_size(const struct elf_module *module, uint64_t address, uint64_t *out);
