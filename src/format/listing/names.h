// From a function as a tool prints it to its bare qualified name.
#pragma once

#include "format/listing/scan.h"

// Steps over one unit of a C++ name: a character, a bracketed group or an operator's name.
const char *name_step(const char *at, const char *end);
// Without return type, parameters, qualifiers, symbol version or the suffix of a compiler's clone.
struct span name_bare(struct span text);
