// What the files behind symbols/variables.h share.
#pragma once

#include "base/map.h"
#include "symbols/dwarf_die.h"
#include "symbols/elf_module.h"
#include "symbols/variables.h"

struct variables {
    struct symbols *symbols;
    uint64_t serial;            // of the symbols; entries from earlier ones are void
    struct map indexes;         // module's start -> struct name_index
    struct map types;           // DIE -> type
    struct string_map derived;  // {type, count} -> its pointer or array type
    struct string_map built_in; // name -> type
    struct string_map strings;
    VEC(struct type *) all_types;
    struct arena arena;
};

const char *variables_intern(struct variables *variables, const char *text); // passes NULL through

// dwarf_types.c
const struct type *type_from_die(struct variables *variables, Dwarf_Die *die);
const struct type *type_of_die(struct variables *variables, Dwarf_Die *die); // by its DW_AT_type
const struct type *type_built_in(struct variables *variables, const char *name); // or NULL

// dwarf_names.c
enum name_kind {
    NAME_VARIABLE,
    NAME_FUNCTION,
    NAME_ENUMERATOR,
    NAME_INNER_STATIC, // of a function, under its bare name
    NAME_TYPE,
};

struct named_die {
    const char *name;
    enum name_kind kind;
    Dwarf_Die die;
    Dwarf_Die enumeration;  // of an enumerator
    struct named_die *next; // of the same name
};

struct name_index {
    struct string_map by_name;
    VEC(struct named_die *) all;
    struct arena arena;
};

struct name_index *name_index_of(struct variables *variables, const struct module *module);
void name_indexes_drop(struct variables *variables);

// dwarf_frame.c
struct dwarf_frame {
    struct variables *variables;
    struct scope scope; // `frame` counts native frames only
    const struct module *module;
    uint64_t bias;
    uint64_t pc; // within the current instruction; link-time
    struct registers registers;
    uint64_t cfa;      // 0 if unknown
    bool is_innermost; // so the thread's vector registers are its own
    size_t caller;     // the frame that called `function`
    unsigned inlined;  // how many calls inlined into this frame are in progress
    bool has_function;
    Dwarf_Die function; // the one that holds the code
};

// False if there is no such frame. Without debug information, `has_function` is false.
bool dwarf_frame_open(struct variables *variables, const struct scope *scope,
                      struct dwarf_frame *out);
struct variable dwarf_frame_variable(struct dwarf_frame *frame, Dwarf_Die *die);

// dwarf_location.c
struct place place_of_die(struct dwarf_frame *frame, Dwarf_Die *die, uint64_t size);
struct place place_of_bytes(const void *bytes, size_t size);
// A register by its DWARF number, which may be a vector register's.
struct place place_of_register(const struct dwarf_frame *frame, uint64_t number);
// An array's bound that is computed as the program runs.
bool dwarf_frame_bound(struct dwarf_frame *frame, Dwarf_Attribute *bound, uint64_t *out);

// thread_local.c
bool thread_local_address(struct symbols *symbols, const struct thread *thread,
                          const struct module *module, uint64_t offset, uint64_t *out);
