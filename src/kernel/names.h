// The dumped kernel's symbols and types: finding them, and asking about addresses and variables.
#pragma once

#include "kernel/kernel.h"

// From the vmlinux, else from kallsyms; then the types. What is missing becomes a note.
void names_load(struct kernel *kernel);
// Call this after adding symbols. Of those at one address, a function's own name comes first.
void names_sort(kernel_symbol_vec *symbols);

// The address of one of the kernel's own symbols, or 0.
uint64_t names_address(struct kernel *kernel, const char *name);
// Of a per-CPU variable, as the kernel's code has it: add the CPU's offset.
bool names_per_cpu(struct kernel *kernel, const char *name, uint64_t *address);

struct function {
    uint64_t start, end;
    const char *name; // "" if it is lost
};

const struct kernel_text *names_text_at(const struct kernel *kernel, uint64_t address); // or NULL
// False unless the address is in code.
bool names_function_at(const struct kernel *kernel, uint64_t address, struct function *out);
// "" unless the address is in code.
const char *names_function_name(const struct kernel *kernel, uint64_t address);
