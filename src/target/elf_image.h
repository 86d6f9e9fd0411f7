// The ELF modules of a process, from their headers as they are loaded or as they lie in a file.
#pragma once

#include <elf.h>

#include "target/target.h"

struct elf_image {
    Elf64_Ehdr header;
    Elf64_Phdr segments[64];
    size_t segment_count;
    uint64_t base, size; // where offset 0 is linked to be, and how far the segments reach from it
    uint8_t build_id[64];
    size_t build_id_size;
};

bool elf_image_from_memory(struct target *target, uint64_t start, struct elf_image *out);
bool elf_image_from_file(int fd, struct elf_image *out);

// Makes a module of each ELF file, and of the vDSO, that the target's sorted regions show as
// loaded. Only files with a region that may be executable are looked at.
void elf_modules_find(struct target *target);

// Opens a regular file for reading, or gives -1. Unless `root` is AT_FDCWD, the path and its links
// are resolved as if that folder were the root.
int file_open_in_root(int root, const char *path);
// As that, for the module's path; also -1 if the module has a build id and the file has another.
int elf_module_open(int root, const struct module *module);

bool path_is_deleted(const char *path); // as the kernel marks it
