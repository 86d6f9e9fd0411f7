// The program's data types, copied out of DWARF. They last as long as the `variables` that gave
// them (symbols/variables.h), whatever becomes of the module.
#pragma once

#include "base/vec.h"

enum type_kind {
    TYPE_VOID,
    TYPE_ALIAS, // a typedef, or const and its kin
    TYPE_BOOL,
    TYPE_INTEGER,
    TYPE_FLOAT,
    TYPE_ENUM,
    TYPE_POINTER,
    TYPE_REFERENCE,
    TYPE_ARRAY,
    TYPE_STRUCT, // also a class or a union
    TYPE_FUNCTION,
    TYPE_OPAQUE, // only its size is understood
};

// A field, a base class, an enumerator, a parameter or a template's argument.
struct type_member {
    const char *name; // NULL for an anonymous struct or union
    const struct type *type;
    uint64_t offset;               // in bytes; an enumerator's value
    unsigned bit_offset, bit_size; // of a bit field, from `offset`
    bool is_base;
    bool is_virtual; // the base's offset lies `offset` bytes before where the vtable pointer points
};

typedef VEC(struct type_member) type_member_vec;

struct type {
    enum type_kind kind;
    const char *name; // as in a cast
    uint64_t size;
    const struct type *target; // what it is an alias of, points to, holds or returns
    uint64_t count;            // of an array's items; 0 if unknown
    bool is_signed, is_character;
    bool is_complete;   // a struct whose definition was found
    bool has_vtable;    // at offset 0
    bool has_copy_code; // a class that is passed and returned by its address
    bool is_vector;     // an array that travels in a vector register
    type_member_vec members, template_arguments;
    struct variables *owner;
};

// The type behind any aliases, with its size and members filled in. Ask this before looking at
// anything but the name.
const struct type *type_plain(const struct type *type);

const struct type *type_pointer_to(const struct type *type);
const struct type *type_array_of(const struct type *type, uint64_t count);
