// From the names that Microsoft's linker sees to those in the source.
#pragma once

#include "base/arena.h"

// The qualified name, without its parameters or type. A name that is not understood is returned
// as it is. `is_x86` also removes the marks of a calling convention from C names: _f@8, @f@8, _f.
const char *msvc_readable(struct arena *arena, const char *name, bool is_x86);
