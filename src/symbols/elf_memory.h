// Rebuilds a module's file from the target's memory, for the vDSO and for a file that is gone.
#pragma once

#include "symbols/elf_file.h"
#include "target/target.h"

// Both return NULL if the evidence lacks the ELF header. The result has no sections.
// The first page alone: the program headers and, as a rule, the build id.
struct elf_file *elf_memory_headers(struct target *target, const struct module *module);
// Also the exported symbols and unwind tables. What is missing or not needed reads as zeroes.
struct elf_file *elf_memory_image(struct target *target, const struct module *module);
