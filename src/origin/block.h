// The heap block that a pointer was made for, which need not be the one that it points into.
#pragma once

#include "origin/trail.h"

struct block {
    bool known;
    uint64_t start, size;
    struct origin_step allocation;
    const char *allocator;
    struct position made; // where the allocator returned
    bool is_freed;        // before the position that was asked about
    struct origin_step release;
};

// The outermost allocator function that the sleuth is in: "malloc", "free"...; or NULL.
const char *sleuth_allocator(struct sleuth *sleuth);

// These move the sleuth.
// The sleuth is inside an allocator. The block is known only if that call returns `pointer`.
struct error *block_being_made(struct sleuth *sleuth, uint64_t pointer, struct position until,
                               struct block *out);
// The sleuth stands before an instruction or system call that touches the address.
struct error *block_of_access(struct sleuth *sleuth, uint64_t address, bool written,
                              struct block *out);
// The sleuth stands before a call, and the pointer is in that register.
struct error *block_of_argument(struct sleuth *sleuth, unsigned number, struct block *out);
