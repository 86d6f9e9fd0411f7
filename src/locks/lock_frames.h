// What the innermost frames of a futex call say: whether it waits for a lock, and where the
// locking code ends and its caller begins.
#pragma once

#include "unwind/unwind.h"

// `evidence` is the sample's. With no symbols, it alone decides.
bool lock_frames_wait_for_lock(struct symbols *symbols, const struct machine_frame *frames,
                               size_t count, uint32_t evidence);

// How many of the innermost frames belong to the C library's locking.
size_t lock_frames_in_library(struct symbols *symbols, const struct machine_frame *frames,
                              size_t count);

// A function that ends by unlocking usually jumps there, and so is missing from the stack.
// This gives it, from the call that `caller` made, or NULL.
const struct frame *lock_frames_tail_caller(struct symbols *symbols,
                                            const struct machine_frame *caller);

// Whether the function only takes or releases a lock for its caller, as std::mutex::lock does.
bool lock_frames_is_wrapper(const char *function);
