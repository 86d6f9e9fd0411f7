// Types, their fields and their modules.
#pragma once

#include "dotnet/clr.h"

enum {
    CLR_WORD = 8,
    CLR_SMALLEST_OBJECT = 24,
    CLR_LENGTH_AT = 8,  // in an array or a string
    CLR_LETTERS_AT = 12 // in a string
};

// ECMA-335's element types.
enum clr_element {
    ELEMENT_BOOLEAN = 2,
    ELEMENT_CHAR,
    ELEMENT_I1,
    ELEMENT_U1,
    ELEMENT_I2,
    ELEMENT_U2,
    ELEMENT_I4,
    ELEMENT_U4,
    ELEMENT_I8,
    ELEMENT_U8,
    ELEMENT_R4,
    ELEMENT_R8,
    ELEMENT_VALUE_TYPE = 0x11,
    ELEMENT_CLASS,
};

struct clr_module {
    uint64_t address, index;
    const char *path;  // NULL for one made at run time
    uint64_t metadata; // the DAC's reader, once it was needed
};

struct clr_field {
    uint64_t address;             // of the runtime's record of it
    bool has_type;                // use clr_field_type()
    struct dacp_field data;       // an instance field's offset leaves out the method table pointer
    const char *name, *full_name; // use clr_field_name() and clr_static_name()
};

// References that lie side by side.
struct clr_run {
    uint32_t offset, count;
};

struct clr_type {
    // From the method table itself, which is quick enough to do while the process is paused.
    uint64_t address;
    uint32_t base_size, component_size;
    bool is_finalizable;
    const struct clr_run *runs; // ascending; in an array, from the start of each element
    size_t run_count;
    uint64_t allocator_handle; // of a type that can be unloaded: leads to what keeps it loaded

    // From the DAC, after clr_type_describe().
    bool is_described, is_genuine;
    struct dacp_type data;
    const char *name;
    struct clr_module *module; // or NULL

    // Private.
    bool has_fields;
    struct clr_field *fields;
    size_t field_count;
};

// NULL unless the address looks like a method table.
struct clr_type *clr_type_at(struct clr *clr, uint64_t address);
// False if the DAC does not take it for a type. The name is set in either case.
bool clr_type_describe(struct clr *clr, struct clr_type *type);
// The described type of a method table, or of an object; NULL if there is none.
struct clr_type *clr_type_named(struct clr *clr, uint64_t address);
struct clr_type *clr_type_of(struct clr *clr, uint64_t object);
struct clr_type *clr_type_parent(struct clr *clr, const struct clr_type *type);
struct clr_type *clr_type_element(struct clr *clr, const struct clr_type *array);
bool clr_type_derives(struct clr *clr, const struct clr_type *type, const char *name);
bool clr_type_implements(struct clr *clr, const struct clr_type *type, const char *name);
void clr_types_forget_transient(struct clr *clr);

static inline uint64_t clr_strip_marks(uint64_t first_word)
{
    return first_word & ~(uint64_t)7; // the collector borrows these bits
}

// Without the padding that follows it.
static inline uint64_t clr_size_of(const struct clr_type *type, uint32_t length)
{
    return MAX(type->base_size + (uint64_t)length * type->component_size,
               (uint64_t)CLR_SMALLEST_OBJECT);
}

struct clr_module *clr_module_at(struct clr *clr, uint64_t address);

// clr_fields.c. The fields that the type itself declares, statics last.
size_t clr_type_fields(struct clr *clr, struct clr_type *type, struct clr_field **out);
struct clr_type *clr_field_type(struct clr *clr, struct clr_field *field); // NULL if not loaded
const char *clr_field_name(struct clr *clr, struct clr_field *field);
// As the source has it: "Orders" for the compiler's "<Orders>k__BackingField".
const char *clr_field_label(struct clr *clr, struct clr_field *field);
struct clr_field *clr_field_named(struct clr *clr, struct clr_type *type, const char *name);
// The address of an object's field, inherited or not; 0 if it has none of that name.
uint64_t clr_field_address(struct clr *clr, uint64_t object, const char *name);
// As `number` in struct graph_lookup.
bool clr_field_integer(struct clr *clr, uint64_t object, const char *path, int64_t *out);
// Appends "_items", "_state.buffer" or "[12].value" for the reference at `offset` in an object.
bool clr_slot_name(struct clr *clr, struct clr_type *type, uint64_t offset, struct buffer *out);
// Appends at most `limit` letters. False if the object is not a string.
bool clr_string_text(struct clr *clr, uint64_t object, size_t limit, struct buffer *out);
