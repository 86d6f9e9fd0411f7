// From code addresses to named frames.
#pragma once

#include "kernel/kernel.h"
#include "symbols/reader.h"

enum {
    KERNEL_FRAME_LIMIT = 4096
};

// Appends the frame, after any that were inlined into it.
void frames_add(struct kernel *kernel, frame_vec *frames, uint64_t address, bool is_return_address,
                enum frame_trust trust);
struct stack frames_keep(struct arena *arena, const frame_vec *frames, enum stack_end end);
// "schedule+0x5c", or NULL if no symbol covers the address.
const char *frames_describe(struct kernel *kernel, uint64_t address);
