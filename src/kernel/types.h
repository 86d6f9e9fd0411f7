// The layout of the kernel's structures, from BTF or DWARF. No offset is fixed in this program.
#pragma once

#include <elfutils/libdw.h>

#include "base/common.h"

struct field {
    uint32_t offset, size;
    bool known;
};

// NULL if the bytes do not begin with the BTF of a whole kernel.
struct kernel_types *types_from_btf(const void *data, size_t available);
bool types_btf_is_kernels(const void *data, size_t available); // by its header alone
struct kernel_types *types_from_dwarf(Dwarf *dwarf);           // which must outlive them
void types_destroy(struct kernel_types *types);

// These accept NULL for the types. `type` names a structure or union, and `path` a member of it:
// "thread.cpu_context.fp". Anonymous members are looked into, and an array stands for its first
// element when the path goes on. An empty path is the whole structure.
struct field types_field(struct kernel_types *types, const char *type, const char *path);
bool types_constant(struct kernel_types *types, const char *type, const char *name, uint64_t *out);
// A variable's offset in a CPU's area. Only BTF has these.
bool types_per_cpu(struct kernel_types *types, const char *name, uint64_t *out);

// What each format supplies. A type is a handle that is never 0.
struct type_source {
    uint64_t (*find)(void *state, const char *name, bool is_enum);
    // The member's type, or 0. Adds its offset to *offset.
    uint64_t (*member)(void *state, uint64_t type, const char *name, uint64_t *offset);
    uint64_t (*size)(void *state, uint64_t type);
    bool (*constant)(void *state, uint64_t type, const char *name, uint64_t *out);
    bool (*per_cpu)(void *state, const char *name, uint64_t *out); // may be NULL
    void (*destroy)(void *state);
};

struct kernel_types *types_create(const struct type_source *source, void *state);

enum {
    TYPE_NESTING_LIMIT = 8,
    TYPE_SEARCH_LIMIT = 1 << 16, // members looked at for one name; a damaged type can hold itself
};
