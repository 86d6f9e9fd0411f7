// D's types: C's integers, strings and stacks, and the kernel's own types from its BTF.
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum d_kind {
    D_VOID,
    D_INTEGER,
    D_POINTER,
    D_STRING, // padded with NULs to its size, and at least one
    D_STACK,  // return addresses, padded with zeroes
    D_USTACK, // a process id, then the same
    D_SYMBOL, // a kernel address that stands for its symbol
    D_MODULE, // or for its module
    D_RECORD, // a struct or union
    D_ARRAY,
    D_NAMED, // known only by name so far, so that BTF is read only when a script needs it
};

struct d_type {
    enum d_kind kind;
    uint32_t size;
    bool is_signed;
    uint32_t btf_id;             // of a record
    const char *name;            // of a record or named type
    const struct d_type *target; // of a pointer or array
};

#define D_INTEGER_TYPE(bytes, sign)                                                                \
    ((struct d_type){.kind = D_INTEGER, .size = (bytes), .is_signed = (sign)})
#define D_INT D_INTEGER_TYPE(4, true)
#define D_INT64 D_INTEGER_TYPE(8, true)
#define D_UINT64 D_INTEGER_TYPE(8, false)

struct d_types {
    struct arena *arena;
    struct btf *btf; // loaded on first need
};

struct d_member {
    struct d_type type;
    uint32_t bit_offset;
    uint32_t bit_count; // 0 unless it is a bit field
};

void d_types_deinit(struct d_types *types);
struct error *d_types_load(struct d_types *types);

// "unsigned long", "uint64_t", "struct mutex *". Any name that is not built in gives D_NAMED.
struct d_type d_type_from_name(struct d_types *types, const char *name);
struct d_type d_type_pointer(struct d_types *types, struct d_type target);
// Looks a D_NAMED type up in the kernel; leaves any other alone.
struct error *d_type_resolve(struct d_types *types, struct d_type *type);
struct error *d_type_member(struct d_types *types, struct d_type record, const char *name,
                            struct d_member *out);
const char *d_type_describe(struct d_types *types, struct d_type type);

bool d_is_scalar(struct d_type type);
// The bytes that a value takes in a record, key or variable. Scalars are widened to 64 bits.
uint32_t d_slot_size(struct d_type type);
// Cuts the value to the type's width and extends it again.
uint64_t d_wrap(struct d_type type, uint64_t value);
// The 64 bits at the start of a slot.
uint64_t d_word(const void *slot);
