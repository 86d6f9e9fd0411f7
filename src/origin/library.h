// Where the program's own code ends and the C, C++ and Rust libraries' begins.
#pragma once

#include "origin/sleuth.h"

bool library_is_allocator(const char *module); // one that replaces malloc, and does nothing else
size_t library_own_frame(struct stack stack);
// The outermost of the library's functions in a stack, as people know it; or NULL.
const char *library_function(struct arena *arena, struct stack stack);
bool library_is_panicking(struct stack stack); // Rust's

// Moves to where the program handed over to the library's compiled code that the sleuth is in: the
// arguments are in place. It stays if it is in the program's own code.
struct error *library_go_to_call(struct sleuth *sleuth, bool *moved);
// The pointer through which the sleuth's instruction, in any code, touches the address. String
// functions play tricks with theirs, so there the sleuth moves to where it is an argument.
// A FLOW_CONSTANT if it is not known.
struct error *library_find_pointer(struct sleuth *sleuth, uint64_t address, bool written,
                                   struct flow *out);
// The sleuth stands at a function's entry. Moves it to the program's jump if that was a tail call,
// whose maker is on no stack afterwards.
struct error *library_go_to_tail_call(struct sleuth *sleuth);
