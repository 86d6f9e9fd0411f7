// One ELF image, from a file or from bytes that we made, and the questions that libelf leaves open.
#pragma once

#include <gelf.h>

#include "base/cursor.h"
#include "base/vec.h"

struct build_id {
    const uint8_t *bytes;
    size_t size; // 0 if there is none
};

struct elf_file {
    Elf *elf;
    struct cursor bytes; // the whole image
    struct build_id build_id;
    VEC(GElf_Phdr) segments;
    char *path; // where it was found, or NULL
    void *owned;
};

// Both take over their argument, and return NULL unless it holds little-endian ELF.
struct elf_file *elf_file_from_fd(int fd); // accepts -1; no descriptor stays open
struct elf_file *elf_file_from_bytes(void *allocated, size_t size);
void elf_file_destroy(struct elf_file *file);
DEFINE_SCOPED(elf_file_destroy, struct elf_file *)

// These accept NULL for the file. A section that has no content in this file counts as absent.
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name);
struct cursor elf_file_section_bytes(const struct elf_file *file, const char *name);
bool elf_file_has_dwarf(const struct elf_file *file);
const GElf_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type); // the first

// From a link-time address to the end of its segment's content; empty if the file has none there.
struct cursor elf_file_bytes_at(const struct elf_file *file, uint64_t address);
// The link-time address of the file's first byte.
uint64_t elf_file_base(const struct elf_file *file);

bool build_id_equal(struct build_id a, struct build_id b);
char *build_id_text(struct build_id id); // in hexadecimal; the caller frees it
