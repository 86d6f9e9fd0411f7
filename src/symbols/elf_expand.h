// Compressed parts of ELF files.
#pragma once

#include "symbols/elf_file.h"

// An image that holds the file's DWARF sections, expanded; NULL if none is compressed.
// libdw would expand them itself, but three times slower, and before 0.189 not from zstd.
struct elf_file *elf_expand_dwarf(const struct elf_file *file);

// The ELF file inside .gnu_debugdata (MiniDebugInfo), or NULL.
struct elf_file *elf_expand_mini_debug_info(const struct elf_file *file);
