// Values that are the program's own: a type and a place. Nothing is read until it is needed.
// A function here that is given a value of another kind returns NULL or false without an error,
// unless it is an operator.
#pragma once

#include "query/value.h"

// When memory is read: at a fixed position, as a call's parameters are, or at the current one.
struct moment {
    bool is_fixed;
    struct position position;
};

struct native {
    const struct type *type;
    struct place place;
    unsigned bit_offset, bit_size;
    struct moment moment; // handed on to its members and to what it points to
};

static inline const struct native *native_of(const struct value *value)
{
    return VALUE_DATA(const struct native, value);
}

struct value *native_new(struct query *query, struct native native);
struct value *native_variable(struct query *query, const struct variable *variable);
struct value *native_at(struct query *query, const struct type *type, uint64_t address,
                        struct moment moment);
// An integer or a pointer that is nowhere in memory.
struct value *native_number(struct query *query, const struct type *type, uint64_t bits,
                            struct moment moment);

size_t native_read_memory(struct query *query, struct moment moment, uint64_t address, void *out,
                          size_t size);
bool native_read(struct query *query, const struct value *value, void *out, size_t size);
bool native_address(struct query *query, const struct value *value, uint64_t *out);

struct value *native_unreferenced(struct query *query, struct value *value); // passes others on
struct value *native_load(struct query *query, struct value *value);         // see value_load
// A number or pointer as it is now, whatever happens to its memory. Passes others on.
struct value *native_snapshot(struct query *query, struct value *value);

// What a pointer points to, an array holds or a function is; else NULL.
const struct type *native_pointee(const struct value *value);
bool native_pointer_bits(struct query *query, const struct value *value, uint64_t *out);
struct value *native_item(struct query *query, struct value *pointer, uint64_t index);
struct value *native_as_array(struct query *query, struct value *pointer, uint64_t count);

// The operators *, & and (type).
struct value *native_dereference(struct query *query, struct value *value);
struct value *native_pointer_to(struct query *query, struct value *value);
struct value *native_cast(struct query *query, const struct type *type, struct value *value);

// native_members.c. These look through a pointer to a struct.
struct value *native_member(struct query *query, struct value *value, const char *name);
struct value *native_members(struct query *query, struct value *value); // a record
void native_member_names(const struct type *type, unsigned depth, string_vec *names);
// An object as its most derived class, going by its vtable. Passes others on.
struct value *native_derived(struct query *query, struct value *object);
// The object's part that is of a base class.
struct value *native_base(struct query *query, struct value *object, const struct type *base);

// native_text.c
bool native_is_text(const struct value *value); // characters, a pointer to them, or std::string
// Also an enumerator's name. With a `unit`, any address, pointer or array will do.
struct value *native_as_string(struct query *query, struct value *value, unsigned unit);
// False for what is best shown by its parts.
bool native_summarise(struct query *query, struct value *value, const struct value_format *format,
                      struct buffer *out);

// containers.c: arrays, and the classes of the C++ library.
struct value *native_as_sequence(struct query *query, struct value *value);
bool container_is_string(const struct type *plain);
struct value *container_characters(struct query *query, struct value *string); // as an array
struct value *container_pointer(struct query *query, struct value *value); // also of an iterator
