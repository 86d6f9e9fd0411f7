// The DWARF expressions that unwind tables may hold.
#pragma once

#include <elfutils/libdw.h>

#include "unwind/step.h"

struct expression {
    const Dwarf_Op *ops;
    size_t count;
};

struct expression_context {
    struct target *target;
    const struct registers *registers;
    uint64_t cfa;
    uint64_t bias; // of the module
};

// The value left on top. False if the expression is malformed or needs something unknown.
bool expression_evaluate(struct expression expression, const struct expression_context *context,
                         uint64_t *out);
