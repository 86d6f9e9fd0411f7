// Static fields: which there are, and where their values lie.
#pragma once

#include "dotnet/clr_threads.h"
#include "dotnet/clr_types.h"

// A field that holds a reference, or a structure, which the runtime keeps boxed.
struct clr_static {
    struct clr_type *type;
    struct clr_field *field;
    uint64_t slot; // 0 for a thread static
};

typedef VEC(struct clr_static) clr_static_vec;

// Those of the types loaded so far. None of this moves, so the process may be running.
void clr_find_statics(struct clr *clr, clr_static_vec *out);
const char *clr_static_name(struct clr *clr, const struct clr_static *entry); // "Class.Field"

struct clr_static_bases {
    uint64_t references, values; // a field's offset counts from one of these; 0 if unknown
};

// With a thread, those of its thread statics, whose references move in a collection.
struct clr_static_bases clr_static_bases(struct clr *clr, const struct clr_type *type,
                                         const struct clr_thread *thread);

static inline bool clr_field_is_reference(const struct clr_field *field)
{
    return field->data.element == ELEMENT_CLASS || field->data.element == ELEMENT_VALUE_TYPE;
}
