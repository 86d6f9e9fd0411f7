// Managed exceptions: what one says, where it has been, and how to notice a throw.
#pragma once

#include "dotnet/clr_threads.h"
#include "symbols/symbols.h"

struct clr_exception {
    uint64_t object;
    const char *type;
    const char *message; // or NULL
    uint64_t inner;      // the exception that it wraps, or 0
};

// The one that the thread is throwing or handling, or 0.
uint64_t clr_current_exception(struct clr *clr, const struct clr_thread *thread);
// False unless the object is an exception. The strings are put in `arena`.
bool clr_read_exception(struct clr *clr, uint64_t object, struct arena *arena,
                        struct clr_exception *out);
// Appends the frames that it has passed through, from where it was first thrown.
void clr_exception_frames(struct clr *clr, uint64_t object, clr_frame_vec *out);

// Whether a method is part of the runtime's own code for throwing.
bool clr_method_dispatches(const char *name);

// The address of the runtime's 32-bit count of exceptions, or 0. A thread adds to it for each throw
// and rethrow, once its current exception is set and before any handler runs.
uint64_t clr_throw_counter(struct symbols *symbols, const struct module *runtime);
