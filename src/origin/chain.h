// Follows a value to its origin, as steps for people, and judges each write on the way.
#pragma once

#include "origin/block.h"

struct chain_start {
    struct flow flow; // an input of the instruction that the sleuth stands before
    enum pursuit pursuit;
    bool is_return_address, is_guard; // on the stack, where only a function's entry may write them
    bool starts_in_allocator;         // so a value that comes out of one is not yet explained
    uint64_t fault_address;           // of a bad access, else 0
    unsigned detours;                 // how many pointers away from the crash's value this one is
};

// Adds to the sleuth's result, whose first step is in place.
struct error *chain_follow(struct sleuth *sleuth, const struct chain_start *start);

// The judges. Each may name the cause, and add its last step. They move the sleuth.

// The frame that an address on the sleuth's stack lies in, known by where it returns to. Zeroes if
// there is none.
struct machine_frame stack_owner(struct sleuth *sleuth, uint64_t address);

// Whether the sleuth's instruction is a prologue's push that only makes room for a variable.
bool stack_reserves(struct sleuth *sleuth);

struct memory_hop {
    struct position read_at; // where the value was taken from memory
    int64_t reader;
    struct location read;       // all of it
    struct flow pointer;        // that it was read through
    struct machine_frame owner; // of that memory then, if it is on the reader's stack
    bool is_null;               // and that is what the program crashed on
    struct hop write;
    struct origin_step step; // of the write
};

struct error *judge_memory_hop(struct sleuth *sleuth, const struct memory_hop *hop);
struct error *judge_stack_hop(struct sleuth *sleuth, const struct memory_hop *hop);
struct error *judge_race(struct sleuth *sleuth, const struct memory_hop *hop);
// For the sleuth's thread, which entered an allocator at `call` and failed there at `end`.
struct error *judge_heap_damage(struct sleuth *sleuth, struct position call, struct position end);
// For the first step's access, once the chain has shown where its pointer was made.
struct error *judge_unmapped(struct sleuth *sleuth, uint64_t address);
// `verb` says what `use` did to those bytes.
void judge_block(struct sleuth *sleuth, const struct block *block, const struct origin_step *use,
                 const char *verb, struct span access);
void origin_conclude(struct sleuth *sleuth, const char *kind, const char *format, ...)
    PRINTF_LIKE(3, 4);
