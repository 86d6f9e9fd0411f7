// About how long ARM64 instructions take, in simple ones.
#pragma once

#include "kernel/a64_code.h"

// `signs` if the CPU signs return addresses; `is_warm` if the instruction has just run before.
double a64_cost_of(uint32_t word, uint64_t address, bool signs, bool is_warm);
// Of the instructions that lead straight to the address.
double a64_cost_of_prologue(const struct a64_body *body, uint64_t address, bool signs);
