// The x86 vector registers in the layout that debuggers expect of a core.
#pragma once

#include "base/buffer.h"
#include "target/target.h"

// Appends the NT_X86_XSTATE set that this machine gave, with each part where Intel's processors
// put it. AMD's pack them closer, and gdb then finds none, or not for every size. Parts after the
// protection keys, such as AMX's tiles, are left out.
void xsave_append_standard(const struct register_set *set, struct buffer *out);
