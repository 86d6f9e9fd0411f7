// A dumped kernel while it is being read: its memory, names and types. Private to this folder;
// what was learnt from it is in dump.h.
#pragma once

#include "base/map.h"
#include "format/kallsyms.h"
#include "format/vmcoreinfo.h"
#include "kernel/mmu.h"
#include "kernel/types.h"
#include "target/target.h"

// How one boot of a kernel laid itself out.
struct boot {
    struct vmcoreinfo info;
    struct mmu mmu;
    bool has_page_tables;
    uint64_t image_offset;            // virtual minus physical, within the kernel's image
    uint64_t text_start, uts_address; // both in the image, and the data follows the text
};

// A stretch of code: the kernel's own or a module's.
struct kernel_text {
    uint64_t start, end;
    uint64_t orc_ips, orc_entries, orc_count;
};

// The first of a kernel's texts; the modules' follow.
enum {
    TEXT_MAIN,
    TEXT_START_UP,
};

struct kernel {
    struct target *target; // takes the notes, and its arena the strings
    struct ram ram;
    struct boot boot;
    struct vmlinux *vmlinux; // NULL unless one was given and fits
    struct kernel_types *types;
    bool has_btf;              // even if it is too damaged to give the types
    kernel_symbol_vec symbols; // by address, the modules' too
    bool has_variables;        // among the symbols
    struct buffer constants;   // a copy of the read-only data, while the dump is being opened
    uint64_t constants_start;
    VEC(struct kernel_text) texts;
    u64_vec per_cpu_offsets;
    struct string_map per_cpu_variables; // name -> address, or 0
    uint64_t stack_size;
    struct map named[2]; // by is_return_address: address -> struct stack
    struct {
        uint64_t address, physical, size;
    } last_translation;
};

void kernel_deinit(struct kernel *kernel);

// Copies memory up to the first byte that the dump lacks, and returns how much that was.
size_t kernel_read_some(struct kernel *kernel, uint64_t address, void *out, size_t size);
MUST_USE bool kernel_read(struct kernel *kernel, uint64_t address, void *out, size_t size);
// Appends `size` bytes, with zeroes for those that the dump lacks. False if it lacks any.
bool kernel_copy(struct kernel *kernel, uint64_t address, size_t size, struct buffer *out);

// These give 0, or "", for what cannot be read, and for a field that this kernel does not have.
uint64_t kernel_number(struct kernel *kernel, uint64_t address, size_t size);
uint64_t kernel_get(struct kernel *kernel, uint64_t object, const char *type, const char *path);
const char *kernel_get_text(struct kernel *kernel, uint64_t object, const char *type,
                            const char *path);

// From the types, else from VMCOREINFO, which gives no size; then `usual_size` is taken.
struct field kernel_field(struct kernel *kernel, const char *type, const char *path,
                          uint32_t usual_size);

static inline bool is_kernel_pointer(uint64_t value)
{
    return value >> 60 == 0xf && value < (uint64_t)-4096;
}
