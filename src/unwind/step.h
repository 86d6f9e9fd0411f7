// How a format's unwind tables, or a managed runtime, take part in walking a stack.
#pragma once

#include "base/registry.h"
#include "unwind/unwind.h"

// One machine frame. Its pc is always known.
struct walk_frame {
    struct registers registers;
    enum frame_trust trust;
    bool interrupted; // the pc is the next instruction to run, not a return address
    bool sp_is_bound; // the true stack pointer may lie above the one given
};

enum step_result {
    STEP_UNKNOWN,   // no rule, or one that needs a register that is lost: other methods are tried
    STEP_CALLER,    // the caller is filled in
    STEP_OUTERMOST, // the tables say that there is no caller
    STEP_NO_MEMORY, // the return address is not in the evidence
};

// Unwinds through the modules of one format. Frame pointers and scanning need no such help.
struct table_stepper {
    enum module_format format;
    void *(*create)(struct symbols *symbols); // once for each unwinder; NULL to stay out
    void (*destroy)(void *state);             // may be NULL
    // `address` lies in the callee's current instruction, within `module`. `caller` starts as
    // zeroes with TRUST_CFI; set its pc, sp and whatever else is known. Its pc is checked later.
    // This is also called on frames that a scan merely suspects.
    enum step_result (*step)(void *state, const struct module *module, uint64_t address,
                             const struct walk_frame *callee, struct walk_frame *caller);
};

DECLARE_REGISTRY(table_steppers, struct table_stepper);

// Adds a runtime's managed frames to what unwind_thread found.
struct stack_rewriter {
    // On first need; NULL if the target does not use this runtime.
    void *(*create)(struct unwinder *unwinder, struct symbols *symbols);
    void (*destroy)(void *state);
    // May replace `stack` with frames that last until `destroy`. The old ones are shared.
    void (*rewrite)(void *state, const struct thread *thread, struct stack *stack);
};

DECLARE_REGISTRY(stack_rewriters, struct stack_rewriter);
