// Gives physical addresses to the pieces of raw RAM that came without one.
#pragma once

#include "kernel/kernel.h"

// Given that what is now at the provisional address `found` belongs at `physical`.
// Without a `boot`, the pieces are taken to adjoin.
void place_pieces(struct ram *ram, const struct boot *boot, uint64_t found, uint64_t physical);
