// Where the program's own code ends and the C and C++ libraries' begins.
#pragma once

#include "origin/sleuth.h"

size_t library_own_frame(struct stack stack);
// The outermost of the library's functions in a stack, as people know it; or NULL.
const char *library_function(struct arena *arena, struct stack stack);

// Moves to where the program handed over to the library's compiled code that the sleuth is in: the
// arguments are in place. `depth` counts the library's frames; with 0 the sleuth has not moved.
struct error *library_go_to_call(struct sleuth *sleuth, size_t *depth);
// The sleuth stands at a function's entry. Moves it to the program's jump if that was a tail call,
// whose maker is on no stack afterwards.
struct error *library_go_to_tail_call(struct sleuth *sleuth);
