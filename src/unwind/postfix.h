// The postfix language of x86 frame data and of Breakpad's CFI. Private to src/unwind.
#pragma once

#include "target/target.h"

struct postfix_word {
    const char *text;
    size_t length;
};

struct postfix_value {
    struct postfix_word name; // without a leading $; empty for a result
    uint64_t number;
    bool known;
};

// Start with `target` set and all else zero. A value that needs an unknown one is unknown.
struct postfix {
    struct target *target;
    struct postfix_value variables[64], stack[32];
    size_t variable_count, depth;
    bool failed;     // the text is malformed
    bool lacks_data; // some memory was not in the evidence
};

// The next word of `text`, which is advanced; its length is 0 at the end.
struct postfix_word postfix_next_word(const char **text);
void postfix_execute(struct postfix *machine, struct postfix_word word);
bool postfix_pop(struct postfix *machine, uint64_t *out);

void postfix_set(struct postfix *machine, const char *name, uint64_t value);
bool postfix_get(const struct postfix *machine, const char *name, uint64_t *out);
void postfix_set_registers(struct postfix *machine, const struct registers *registers);
// The number of the register with this name; REGISTER_LIMIT if there is none.
unsigned postfix_register(enum cpu cpu, struct postfix_word name);
