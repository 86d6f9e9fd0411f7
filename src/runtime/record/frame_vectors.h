// The XSAVE area of a signal frame. The kernel may be the one to return through a frame of ours, so
// it has all the parts of the kernel's, also those that no trace holds, such as protection keys and
// tiles: the kernel resets what is missing. It has the same size too, since Linux 6.15 and some
// later ones drop all but the legacy part of any other.
#pragma once

#include "runtime/record/runtime.h"

#pragma GCC visibility push(hidden)

struct frame_vectors {
    struct xsave_area area;
    uint8_t beyond[9 * 1024];
};

void frame_vectors_measure(void);
size_t frame_vectors_save(struct frame_vectors *saved); // returns how much of it the frame takes
// Also for a thread that has used tiles before, for which the kernel expects a larger frame.
void frame_vectors_save_for_any_size(struct frame_vectors *saved);
// These take the address of a frame's area, which may be 0.
bool frame_vectors_read(uint64_t address, struct xsave_area *area);
void frame_vectors_restore_keys(uint64_t address);

#pragma GCC visibility pop
