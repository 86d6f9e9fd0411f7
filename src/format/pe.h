// A PE image, read by relative virtual address (RVA) from a file or from where it was loaded.
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "base/vec.h"

enum {
    PE_HEADERS_SIZE = 4096, // enough to hold the headers of any image that loads
    PE_DEBUG_ID_SIZE = 20,  // a PDB's GUID and age
    PE_MACHINE_X86 = 0x14c,
    PE_MACHINE_X64 = 0x8664,
    PE_MACHINE_ARM64 = 0xaa64,
};

struct pe_section {
    uint32_t rva, size, file_offset, file_size;
    bool executable, writable;
};

struct pe_sections {
    struct pe_section items[96];
    size_t count;
};

struct pe_directory {
    uint32_t rva, size;
};

struct pe_image {
    uint16_t machine;
    uint32_t timestamp, size;
    struct pe_directory exports, functions, debug;
    struct pe_sections sections;
    // The user sets these. It copies up to the first byte that is unavailable.
    size_t (*read)(void *context, uint32_t rva, void *out, size_t size);
    void *context;
};

// An entry of the function table.
struct pe_function {
    uint32_t start, end;
    uint32_t unwind; // the RVA of its unwind information; on ARM64 possibly that itself, packed
};

enum pe_lookup {
    PE_FOUND,
    PE_ABSENT,     // the table has no such entry
    PE_UNREADABLE, // there is no table to ask
};

struct pe_export {
    const char *name;
    uint32_t rva;
};

typedef VEC(struct pe_export) pe_export_vec;

// From the first bytes of the file or image. Leaves `read` and `context` alone.
bool pe_parse_headers(struct cursor headers, struct pe_image *out);
void pe_parse_sections(struct cursor table, struct pe_sections *out);
const struct pe_section *pe_section_at(const struct pe_sections *sections, uint32_t rva);
// The bytes of the file that are loaded from `rva` to the end of its section.
struct cursor pe_file_bytes(const struct pe_image *image, struct cursor file, uint32_t rva);

// A cursor over `size` bytes of the image, copied to `space`; it has failed unless all are there.
struct cursor pe_read(const struct pe_image *image, uint32_t rva, void *space, size_t size);
// The last function that starts at or before `rva` is the one found, if it reaches that far.
// After PE_ABSENT, `out` is the gap between functions.
enum pe_lookup pe_find_function(const struct pe_image *image, uint32_t rva,
                                struct pe_function *out);
// For an x64 entry that describes a later part of a function: the entry that it continues.
bool pe_chained_function(const struct pe_image *image, const struct pe_function *part,
                         struct pe_function *out);
// The named exports, without those forwarded to another module.
void pe_read_exports(const struct pe_image *image, struct arena *arena, pe_export_vec *out);

// Reads an RSDS record: the PDB's path, pointing into the record, and its id. NULL for any other.
const char *pe_parse_codeview(struct cursor record, uint8_t id[PE_DEBUG_ID_SIZE]);
// The same, from the image's debug directory.
const char *pe_read_codeview(const struct pe_image *image, struct arena *arena,
                             uint8_t id[PE_DEBUG_ID_SIZE]);
