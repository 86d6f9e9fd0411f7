// Unwinds an x86-64 kernel's stacks by its ORC tables, or by frame pointers if it has none.
#pragma once

#include "kernel/frames.h"

// Call this once, to find the tables of the kernel's own code.
void x64_find_tables(struct kernel *kernel);

// What a task saved when it left its CPU.
struct registers x64_saved_context(struct kernel *kernel, uint64_t task);

// With rax unknown, the pc is taken for a return address.
enum stack_end x64_unwind(struct kernel *kernel, const struct registers *innermost,
                          frame_vec *frames);
