// The kernel's ELF file, which adds lines, inlined frames, variables and types.
#pragma once

#include "kernel/kernel.h"
#include "symbols/dwarf_source.h"
#include "symbols/elf_file.h"

struct vmlinux {
    struct elf_file *file, *expanded;
    Dwarf *dwarf; // NULL without debug information
    struct dwarf_source *source;
    kernel_symbol_vec symbols; // at the dumped kernel's addresses, unsorted
    uint64_t bias;
};

struct error *vmlinux_open(const char *path, struct vmlinux **out);
void vmlinux_destroy(struct vmlinux *vmlinux);
DEFINE_SCOPED(vmlinux_destroy, struct vmlinux *)

// Moves the symbols to where the kernel was. Says why if the file is not this kernel's.
struct error *vmlinux_match(struct vmlinux *vmlinux, struct kernel *kernel);
struct kernel_types *vmlinux_types(const struct vmlinux *vmlinux); // or NULL
