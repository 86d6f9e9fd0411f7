// What the names of registers, modules and symbols stand for.
#pragma once

#include "cli/prompt/session.h"

// All or part of a register.
struct register_name {
    unsigned number, shift, bits;
};

// Also knows the parts of registers: eax, r8d, ah, w0.
bool names_find_register(enum cpu cpu, const char *text, size_t length, struct register_name *out);
uint64_t names_register_value(const struct registers *registers, struct register_name name);

// By its file name, with or without its extension and version, in any case. NULL if none.
const struct module *names_find_module(const struct target *target, const char *text,
                                       size_t length);

// The address of the symbol, or 0 if there is none. Fails if it has several. With no `module`,
// the main program is asked before the others.
struct error *names_find_symbol(struct session *session, const struct module *module,
                                const char *name, uint64_t *address);
