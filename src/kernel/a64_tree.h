// The frame records on a running ARM64 task's stacks that the code could have written there.
#pragma once

#include "kernel/a64_unwind.h"
#include "kernel/chains.h"

struct a64_node {
    uint64_t address;
    struct a64_record record;
    size_t parent;                // comes earlier; or NO_RECORD
    struct a64_step call;         // that made it, unless an exception did
    const struct a64_body *from;  // the function that its pc is in
    const struct a64_body *owner; // the function that wrote it; NULL if the code does not tell
    struct range frame;           // from the record up, or the saved registers; empty if unknown
};

typedef VEC(struct a64_node) a64_node_vec;

bool a64_is_system_call(const struct a64_node *node);
uint64_t a64_callers_sp(const struct a64_node *node);

// `stacks` has the task's own first, then those that its CPU may have moved to from there.
void a64_tree_build(struct a64_code *code, const struct range *stacks, size_t stack_count,
                    a64_node_vec *out);
