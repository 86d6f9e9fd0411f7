// A program's presence in the kernel: its maps and hooks. All of it hangs on descriptors, so
// nothing outlives the process.
#pragma once

#include "locks/d/layout.h"
#include "locks/d/program.h"

struct d_kernel;

// Loads and attaches; the probes stay silent until `running` is set. If a wildcard matches probes
// that this kernel cannot give, *warning says so.
struct error *d_kernel_open(struct d_program *program, struct d_kernel **out,
                            struct error **warning);
void d_kernel_close(struct d_kernel *kernel);
DEFINE_SCOPED(d_kernel_close, struct d_kernel *)

struct d_shared *d_kernel_shared(const struct d_kernel *kernel);
int d_kernel_map(const struct d_kernel *kernel, size_t index);

// Waits for the probes that are running now.
void d_kernel_settle(const struct d_kernel *kernel);
// Hands over the waiting records. Returns after a bounded number, saying whether there are more.
bool d_kernel_records(struct d_kernel *kernel,
                      void (*take)(void *context, const struct d_record *record), void *context);
// Moves every aggregation's cells out of the kernel.
void d_kernel_cells(struct d_kernel *kernel,
                    void (*take)(void *context, const struct d_aggregation *aggregation,
                                 const struct d_cell_key *key, struct d_cell cell),
                    void *context);
// Adds what has been dropped since the start.
void d_kernel_drops(const struct d_kernel *kernel, uint64_t drops[D_DROP_KINDS]);
