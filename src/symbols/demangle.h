// From a linker's name to the one in the source.
#pragma once

#include "base/buffer.h"

// Appends the qualified name of a C, C++ or Rust symbol, without its parameters, hash, ABI tags,
// symbol version or the suffix of a compiler's clone (.cold, .isra.0).
void demangle(const char *raw, struct buffer *out);
