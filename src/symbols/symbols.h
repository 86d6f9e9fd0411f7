// Names and source lines for a target's addresses. Files are opened on first need and answers
// are cached. What is returned lasts as long as the `symbols`, which must not outlive the target.
// A file that is missing or does not match becomes a note on the target.
#pragma once

#include "target/target.h"

struct symbol_options {
    string_vec folders;  // --symbols
    const char *sysroot; // or NULL
    const char *server;  // --symbol-server; or NULL
    const char *dac;     // --dac: .NET's data access library, or NULL to look for it
};

struct symbol {
    const char *name;            // demangled, without parameters or symbol version
    const struct module *module; // NULL for JIT code
    uint64_t address, size;
    bool is_function;
    bool is_indirect;        // an IFUNC: the code at `address` only chooses the real function
    const char *linker_name; // with any suffix such as .cold; or NULL
};

struct symbols *symbols_create(struct target *target, const struct symbol_options *options);
void symbols_destroy(struct symbols *symbols);
DEFINE_SCOPED(symbols_destroy, struct symbols *)

// The frames at a code address: the inlined calls, innermost first, then the function that holds
// them. Always at least one. A return address is looked up at the call before it.
// The caller copies them and sets `trust`.
size_t symbols_frames_at(struct symbols *symbols, uint64_t address, bool is_return_address,
                         const struct frame **frames);

// The function or variable that covers the address; never merely the nearest one.
bool symbols_covering(struct symbols *symbols, uint64_t address, struct symbol *out);

// Visits the symbols that match "module!name", or "name" in any module, until `visit` returns
// false. Both parts take wildcards. A module goes by its file name, with or without its
// extension and version: libc, libc.so.6.
void symbols_search(struct symbols *symbols, const char *pattern,
                    bool (*visit)(const struct symbol *symbol, void *context), void *context);

// Where the module's names come from, in a few words: "debug info", "symbol table", "exports",
// "none". Loads them.
const char *symbols_status(struct symbols *symbols, const struct module *module);

// The extent of the function around a code address. Unwind tables know it for many functions
// that have no name; `end` may then include padding.
bool symbols_function_range(struct symbols *symbols, uint64_t address, uint64_t *start,
                            uint64_t *end);

enum code_kind {
    CODE_NONE,
    CODE_IN_MODULE,
    CODE_GENERATED, // executable memory outside every module
    CODE_UNKNOWN,   // outside every module, in a target that lists no regions
};

enum code_kind symbols_code_kind(struct symbols *symbols, uint64_t address);

// As target_read_some, but what the evidence leaves out (code, constants) comes from the
// module's file.
size_t symbols_read(struct symbols *symbols, uint64_t address, void *out, size_t size);

// Whether a pattern names the module, as in symbols_search.
bool symbols_module_matches(const struct module *module, const char *pattern);

uint64_t symbols_serial(const struct symbols *symbols); // never the same for two of them
struct target *symbols_target(const struct symbols *symbols);
const struct symbol_options *symbols_options(const struct symbols *symbols);
