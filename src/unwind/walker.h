// Finding one frame's caller. Private to src/unwind.
#pragma once

#include "base/map.h"
#include "unwind/step.h"

struct open_stepper {
    const struct table_stepper *stepper;
    void *state;
};

struct walker {
    struct target *target;
    struct symbols *symbols;
    const struct cpu_info *cpu;
    VEC(struct open_stepper) steppers;
    struct map sites;           // address -> struct code_site
    struct string_map verdicts; // {call's destination, address} -> enum call_verdict + 1
    struct arena arena;
};

void walker_init(struct walker *walker, struct target *target, struct symbols *symbols);
void walker_deinit(struct walker *walker);

// By the best method that works. STEP_UNKNOWN means that none did.
enum step_result walker_step(struct walker *walker, const struct walk_frame *callee,
                             struct walk_frame *caller);
// By a signal frame or unwind tables alone.
enum step_result walker_step_by_tables(struct walker *walker, const struct walk_frame *callee,
                                       struct walk_frame *caller);
// Without a pointer-authentication signature.
uint64_t walker_code_address(const struct walker *walker, uint64_t address);

static inline uint64_t walker_pc(const struct walker *walker, const struct walk_frame *frame)
{
    return frame->registers.value[walker->cpu->pc];
}

static inline uint64_t walker_sp(const struct walker *walker, const struct walk_frame *frame)
{
    return frame->registers.value[walker->cpu->sp];
}

// An address within the frame's current instruction.
static inline uint64_t walker_address(const struct walker *walker, const struct walk_frame *frame)
{
    return walker_pc(walker, frame) - !frame->interrupted;
}
