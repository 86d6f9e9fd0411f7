// The functions that a pattern or an address names, in the modules of any time.
#pragma once

#include "query/ttd/travel.h"
#include "symbols/signature.h"

// It belongs to the travel.
struct traced_function {
    const struct history_module *module; // NULL for generated code
    uint64_t address;
    bool sought_signature, has_signature, sought_loop, has_loop;
    struct signature signature;
};

struct watched_function {
    struct traced_function *function;
    const char *name;      // the one that was asked for
    const char *full_name; // "module!name"
    size_t next;           // index, plus one, of another at this address at another time
};

struct function_set {
    VEC(struct watched_function) functions;
    u64_vec addresses;
    struct map by_address; // index, plus one
    size_t unbound;        // how many IFUNCs matched that the program never asked for
};

void function_set_deinit(struct function_set *set);
// "module!name" or "name", with wildcards.
struct error *function_set_add(struct function_set *set, struct travel *travel, const char *text);
void function_set_add_address(struct function_set *set, struct travel *travel, uint64_t address);
// The function that a HIT_CALL entered; NULL if other code was at its address then.
const struct watched_function *function_set_find(const struct function_set *set,
                                                 const struct hit *call);

const struct signature *function_signature(struct travel *travel, struct traced_function *function);

// Whether it can jump back to its own first instruction, which a search takes for a call.
bool function_loops_to_entry(struct travel *travel, struct traced_function *function);

// Appends why nothing matches the pattern.
void functions_explain_absence(struct travel *travel, const char *text, struct buffer *out);
// In how many places the pattern's function was inlined. With `set`, only in its modules.
size_t functions_count_inlined(struct travel *travel, const char *text,
                               const struct function_set *set);

// The code that an IFUNC's resolver chose, or 0 if it was never asked.
struct error *indirect_function_target(struct travel *travel, const struct history_module *module,
                                       const struct symbol *resolver, bool may_replay,
                                       uint64_t *out);
