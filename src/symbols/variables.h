// The program's variables, through DWARF: where each one is, and of what type.
// For whole expressions such as `node->items[2].next`, see query_locate in query/query.h.
#pragma once

#include "base/buffer.h"
#include "base/strings.h"
#include "symbols/types.h"
#include "unwind/unwind.h"

// The frame that names are looked up from. With no thread there are only globals.
struct scope {
    struct unwinder *unwinder;
    const struct thread *thread;
    size_t frame; // counting inlined frames
};

enum {
    PLACE_BYTES = 64
};

// Where a value is. Optimised code keeps values in registers, in pieces, or nowhere.
struct place {
    bool in_memory;
    uint64_t address;
    uint8_t bytes[PLACE_BYTES]; // unless it is in memory
    uint64_t known;             // a bit for each of those
    const char *register_name;  // of the one register that holds it, or NULL
    const char *loss;           // why bytes are not known: "optimised out"; or NULL
};

struct variable {
    const char *name;
    const struct type *type; // its size is type_plain(type)->size
    struct place place;
    bool is_parameter;
    uint64_t identity; // tells apart two variables of one name
};

typedef VEC(struct variable) variable_vec;

struct variables *variables_create(struct symbols *symbols);
void variables_destroy(struct variables *variables);
DEFINE_SCOPED(variables_destroy, struct variables *)
// Call this when the symbols may have been replaced. Names and types given earlier stay valid.
void variables_rebind(struct variables *variables, struct symbols *symbols);

// Appends the frame's parameters and the locals in scope, outermost first. False if there is no
// debug information for it.
bool variables_of_frame(struct variables *variables, const struct scope *scope, variable_vec *out);

// A global, static, thread-local, function or enumerator, as "name", "space::name" or
// "function::name". The frame's own file comes first, then the main program. A symbol
// without debug information gets a type that fits its size. `module` is a pattern, or NULL.
bool variables_find_global(struct variables *variables, const struct scope *scope,
                           const char *module, const char *name, struct variable *out);
// As the source would: a local, else as above. `name` may also be "module!name".
bool variables_find(struct variables *variables, const struct scope *scope, const char *name,
                    struct variable *out);

// "unsigned long", "uint32_t", "struct node", "libc!FILE", "space::Class<int>"; or NULL.
// `scope` may be NULL.
const struct type *variables_find_type(struct variables *variables, const struct scope *scope,
                                       const char *name);

// Offers the names of the globals and types of the modules that have been searched.
void variables_suggest(struct variables *variables, struct suggestion *suggestion);

// Appends the name of the `size` bytes at an address, such as "table[3].next", if a global or a
// variable on the scope's thread's stack covers them.
bool variables_name_address(struct variables *variables, const struct scope *scope,
                            uint64_t address, uint64_t size, struct buffer *out);

// In how many places the function was inlined, in the modules that match the pattern.
size_t variables_count_inlined(struct variables *variables, const char *module, const char *name);
