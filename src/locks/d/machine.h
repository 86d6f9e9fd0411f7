// Runs the compiler's BPF in this process, for the probes that need no kernel: BEGIN, END and
// ticks. It trusts the code, and knows only the instructions and helpers that the compiler uses.
#pragma once

#include "locks/d/assembler.h"
#include "locks/d/kernel.h"

struct d_machine_sink {
    void (*record)(void *context, const struct d_record *record);
    void (*cell)(void *context, const struct d_aggregation *aggregation,
                 const struct d_cell_key *key, struct d_cell cell);
    void *context;
};

// With a kernel, the variables are the kernel's; `kernel` may be NULL.
struct d_machine *d_machine_create(const struct d_program *program, struct d_kernel *kernel,
                                   struct d_machine_sink sink);
void d_machine_destroy(struct d_machine *machine);

struct d_shared *d_machine_shared(const struct d_machine *machine);
const uint64_t *d_machine_drops(const struct d_machine *machine);
void d_machine_run(struct d_machine *machine, const d_instructions *code);
