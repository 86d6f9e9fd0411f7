// The runtime's threads, their managed frames, and the references that those hold.
#pragma once

#include "dotnet/clr.h"

struct clr_thread {
    uint64_t address;
    struct dacp_thread data; // its os_id is the one inside the process's PID namespace
    int64_t id;              // the OS id as the user sees it; 0 unless the thread is alive
    bool is_finalizer;
};

typedef VEC(struct clr_thread) clr_thread_vec;

struct error *clr_read_threads(struct clr *clr, clr_thread_vec *out);
const struct clr_thread *clr_thread_with_id(const clr_thread_vec *threads, int64_t id);

struct clr_method {
    const char *signature; // as the DAC gives it: "Shop.Cart.Add(Shop.Item, Int32)"
    const char *name;      // "Shop.Cart.Add"
    const char *module;    // "Shop.dll", or NULL
    const char *assembly;  // its path, or NULL
    uint32_t token;
};

// NULL if there is no such method, or no managed code at the address.
const struct clr_method *clr_method_of(struct clr *clr, uint64_t descriptor);
const struct clr_method *clr_method_at(struct clr *clr, uint64_t pc);

struct clr_frame {
    uint64_t pc, sp;
    // Where managed code calls out, the runtime leaves a record on the stack, at `sp`.
    const char *transition;          // its kind, such as "InlinedCallFrame"; NULL for code
    const struct clr_method *method; // or NULL
    bool is_return_address;
};

typedef VEC(struct clr_frame) clr_frame_vec;

// A frame that has a method, as reports show it: with its line, if that is known.
struct frame clr_named_frame(struct clr *clr, const struct clr_frame *managed);

// Appends up to `limit` frames, innermost first. False if the DAC failed before their end.
bool clr_read_frames(struct clr *clr, const struct clr_thread *thread, size_t limit,
                     clr_frame_vec *out);

typedef VEC(struct dacp_stack_reference) clr_reference_vec;

// Appends what the thread's frames hold. False if some may be missing.
bool clr_read_references(struct clr *clr, const struct clr_thread *thread, clr_reference_vec *out);
