// Finds the files that belong to a module. A file that cannot be shown to match is never returned,
// and becomes a note on the target.
#pragma once

#include "symbols/elf_file.h"
#include "symbols/symbols.h"

// A file as the target would see it: in its container, or under the sysroot. -1 if there is none.
int locate_target_file(struct symbols *symbols, const char *path);

// The file that the module was mapped from; else its image in the target's memory; else NULL.
struct elf_file *locate_binary(struct symbols *symbols, const struct module *module);

// A separate file with DWARF, or else one with a symbol table. `binary` may be NULL.
struct elf_file *locate_debug_file(struct symbols *symbols, const struct module *module,
                                   const struct elf_file *binary);

// The file into which dwz moved what `referrer` shares with others.
struct elf_file *locate_alt_file(struct symbols *symbols, const struct elf_file *referrer,
                                 const char *name, struct build_id id);
