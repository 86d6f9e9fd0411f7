// Runs a task's code again from one of its frame records, against the memory that it left.
#pragma once

#include "kernel/a64_entry.h"

// Supposes that this record was the last to be written. Adds to `times`, for it and each of its
// callers, how long the CPU can have run with that one innermost and memory as the dump has it.
void a64_replay(struct a64_entries *entries, const a64_node_vec *nodes, size_t node, double *times);
