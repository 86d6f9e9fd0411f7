// How a format of module, or a runtime that generates code, supplies names.
// Every address here is the target's, with any load bias applied.
#pragma once

#include "base/registry.h"
#include "symbols/symbols.h"
#include "symbols/table.h"

typedef VEC(struct frame) frame_vec;

// One for each enum module_format. `close` and those after `status` may be NULL.
struct module_reader {
    enum module_format format;
    bool stands_in; // it is asked before the format's own reader, and replaces that if it opens
    // Called on a module's first use, which may only ask `is_code`, so it should do little.
    // Reports trouble with target_note. After NULL the module has no names.
    void *(*open)(struct symbols *symbols, const struct module *module);
    void (*close)(void *state);
    void (*add_symbols)(void *state, struct symbol_table *table); // called at most once
    const char *(*status)(void *state);                           // see symbols_status
    // Appends the inlined calls at the address, innermost first, then the function that holds
    // them; or nothing. Sets `function`, `file` and `line` where known, to strings that last until
    // `close`. A symbol that covers the address overrides the last frame's name.
    void (*add_source_frames)(void *state, uint64_t address, frame_vec *frames);
    // For a function that no symbol covers.
    bool (*function_range)(void *state, uint64_t address, uint64_t *start, uint64_t *end);
    bool (*is_code)(void *state, uint64_t address); // without it, the target's regions decide
    size_t (*read)(void *state, uint64_t address, void *out, size_t size); // from the file
};

DECLARE_REGISTRY(module_readers, struct module_reader);

// What the module's reader returned from `open`; NULL if it has none.
// `module` is one of the target's own.
void *symbols_reader_state(struct symbols *symbols, const struct module *module);

// The same for a reader that stands in; NULL unless it does so for this module.
void *symbols_stand_in_state(struct symbols *symbols, const struct module *module,
                             const struct module_reader *reader);

// Asked about addresses that no module's symbol covers.
struct code_namer {
    void *(*open)(struct symbols *symbols); // on first need; NULL if it has nothing for the target
    void (*close)(void *state);
    bool (*covering)(void *state, uint64_t address, struct symbol *out); // names last until `close`
};

DECLARE_REGISTRY(code_namers, struct code_namer);
