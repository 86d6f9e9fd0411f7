// From a source line to its code.
#pragma once

#include "symbols/symbols.h"

// Appends the line's first address in each function or inlined copy that has it. A line without
// code stands for the next that has some. `file` may leave out any leading folders.
void symbols_line_addresses(struct symbols *symbols, const struct module *module, const char *file,
                            uint32_t line, u64_vec *out);
