// What a kernel's ARM64 code says about the frame records that it leaves on a stack.
#pragma once

#include "kernel/a64_cpu.h"
#include "kernel/names.h"

struct a64_code {
    struct kernel *kernel;
    struct map bodies, loops; // by address
    struct arena arena;
};

void a64_code_deinit(struct a64_code *code);

// Without its signature.
uint64_t a64_code_address(const struct kernel *kernel, uint64_t signed_address);

enum a64_op {
    A64_OTHER,
    A64_CALL,
    A64_CALL_INDIRECT,
    A64_JUMP,
    A64_JUMP_IF,
    A64_JUMP_INDIRECT,
    A64_RETURN,
    A64_TRAP,
    A64_STORE_RECORD,
};

struct a64_step {
    enum a64_op op;
    uint64_t target;
};

struct a64_step a64_decode(uint32_t word, uint64_t address);
bool a64_goes_on(enum a64_op op); // to the next instruction, at least sometimes
bool a64_loads_record(uint32_t word);
// The instruction before a return address. A module's call through its PLT gets the final target.
struct a64_step a64_call_before(struct a64_code *code, uint64_t return_address);

struct a64_body {
    struct function function;
    const uint32_t *words;
    size_t count;
    // Its frame, around the record.
    bool has_record;
    bool varies;           // the stack pointer moves by amounts that are not constant
    uint32_t above, below; // to the caller's stack pointer, and to its own
    uint64_t saved;        // a bit for each word from the record up that the prologue always writes
    int32_t kept_at[A64_KEPT_COUNT]; // where it saves each, in bytes from the record; or 0
    bool has_canary;
    // Where it goes on instead of returning.
    const uint64_t *tails;
    size_t tail_count;
    bool has_indirect_tail;
};

// Of the instruction at the address; `count` if that is elsewhere.
static inline size_t a64_index(const struct a64_body *body, uint64_t address)
{
    return MIN((address - body->function.start) / 4, (uint64_t)body->count);
}

const struct a64_body *a64_body_at(struct a64_code *code, uint64_t address); // NULL outside code

uint64_t a64_after_prologue(const struct a64_body *body); // just after it stores its record

// Visits the function that holds `target` and those that it reaches by tail calls, until `visit`
// returns true. Also true if an indirect jump may lead further, and `*unsure` is then set.
bool a64_any_reached(struct a64_code *code, uint64_t target,
                     bool (*visit)(const struct a64_body *body, void *context), void *context,
                     bool *unsure);
// Whether the call can have led to the function that holds `address`.
bool a64_call_leads_to(struct a64_code *code, struct a64_step call, uint64_t address);

// The chance that the conditional branch with this index is taken, by the code's shape alone.
double a64_flow_taken(struct a64_code *code, const struct a64_body *body, size_t index);
// Whether the call before the address is in a loop.
bool a64_flow_repeats(struct a64_code *code, const struct a64_body *body, uint64_t return_address);
// Whether the instruction with this index is in a loop with that call.
bool a64_flow_same_loop(struct a64_code *code, const struct a64_body *body, size_t index,
                        uint64_t return_address);
// A bit for each register that the loop around that call writes.
uint32_t a64_flow_loop_writes(struct a64_code *code, const struct a64_body *body,
                              uint64_t return_address);
// Whether one run of the function can get from one of its addresses to the other.
bool a64_flow_reaches(const struct a64_body *body, uint64_t from, uint64_t to);
