// Finds a caller without unwind tables: by the frame pointer, else by a checked scan of the stack.
// Private to src/unwind.
#pragma once

#include "unwind/walker.h"

enum step_result guess_caller(struct walker *walker, const struct walk_frame *callee,
                              struct walk_frame *caller);
