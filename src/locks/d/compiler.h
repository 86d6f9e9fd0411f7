// From checked clauses to BPF. The same code runs in the kernel for lockstat's probes and in
// machine.c for BEGIN, END and ticks.
//
// A scalar is computed into R0. Anything larger, and every intermediate value, goes to the CPU's
// working memory: the BPF stack is too small for strings, and the verifier need not track it there.
#pragma once

#include "locks/d/assembler.h"
#include "locks/d/layout.h"
#include "locks/d/program.h"

#define D_CPU_FIELD(name) ((int)offsetof(struct d_cpu, name))
#define D_SHARED_FIELD(name) ((int)offsetof(struct d_shared, name))

struct d_compiler {
    struct d_program *program;
    struct d_assembler out;
    size_t hook; // its index, in kernel code
    enum d_probe_index probe;
    const struct d_clause *clause;
    int used;             // of the working memory
    int record;           // where the clause's record is
    struct d_label fault; // sends the record as an error
};

// The clauses of one probe, in order. R_CPU, R_SHARED and the firing's fields are set.
void d_compile_probe(struct d_compiler *compiler, enum d_probe_index probe);
// Ends the code and moves it to `out`, which the caller releases.
struct error *d_compile_finish(struct d_compiler *compiler, d_instructions *out);

// Working memory. It is given back by restoring `used`.
int d_reserve(struct d_compiler *compiler, uint32_t size);
void d_compile_zero(struct d_compiler *compiler, int at, uint32_t size);
void d_compile_drop(struct d_compiler *compiler, enum d_drop kind);
// Calls a helper that takes spinlocks.
void d_compile_locking_call(struct d_compiler *compiler, enum bpf_func_id helper);
// Sets R1 and R2 for a map helper.
void d_compile_map_key(struct d_compiler *compiler, size_t map, int key);
// Abandons the clause, reporting R1 as the address.
void d_compile_fault(struct d_compiler *compiler, enum d_fault fault, struct d_place place);
void d_compile_wrap(struct d_compiler *compiler, int reg, struct d_type type);

void d_compile_scalar(struct d_compiler *compiler, const struct d_node *node);
// Any value, cut or padded to `size` bytes.
void d_compile_into(struct d_compiler *compiler, const struct d_node *node, int at, uint32_t size);
void d_compile_tuple(struct d_compiler *compiler, const struct d_node *node,
                     const struct d_tuple *tuple, int at);
// R0 = R0 op R1
void d_compile_operator(struct d_compiler *compiler, const struct d_node *node);
void d_compile_text(struct d_compiler *compiler, const char *text, int at, uint32_t size);
void d_compile_copy(struct d_compiler *compiler, int to_base, int to, int from_base, int from,
                    uint32_t size);

// These store their node's value at `at`, in the size of its type.
void d_compile_variable(struct d_compiler *compiler, const struct d_node *node, int at);
void d_compile_assignment(struct d_compiler *compiler, const struct d_node *node, int at);
void d_compile_builtin(struct d_compiler *compiler, const struct d_node *node, int at);
void d_compile_capture(struct d_compiler *compiler, struct d_type type, int at);
void d_compile_kernel_read(struct d_compiler *compiler, const struct d_node *node, int at);

void d_compile_aggregation(struct d_compiler *compiler, const struct d_action *action);
