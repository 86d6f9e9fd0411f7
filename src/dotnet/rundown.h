// The names of modules and compiled methods, which a runtime lists at the end of a session.
#pragma once

#include "base/map.h"
#include "base/stack.h"
#include "format/nettrace.h"

struct rundown_method {
    uint64_t start, size, module;
    const char *name;
};

// All zeroes is empty. The strings that it hands out last as long as it does.
struct rundown {
    VEC(struct rundown_method) methods;
    bool sorted;
    struct map method_names, module_paths; // by the runtime's ids
    struct buffer text;
    struct arena arena;
};

void rundown_deinit(struct rundown *rundown);
// Also takes the names of what is loaded or compiled meanwhile. Returns whether the event belongs
// to a rundown.
bool rundown_take(struct rundown *rundown, const struct nettrace_event *event);
struct frame rundown_frame(struct rundown *rundown, uint64_t return_address);
