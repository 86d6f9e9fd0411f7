// The memory that a trimmed window has left out, as it is unmapped, discarded and moved.
#pragma once

#include "replay/state.h"

void missing_apply(struct process_state *state, const struct record *record);
// How many of the bytes, from the first, the trace knows.
uint64_t missing_known_part(const struct process_state *state, uint64_t address, uint64_t size);
