// A thread's registers in gdb's terms: see "i386 Features" in the GDB manual.
#pragma once

#include "base/buffer.h"
#include "format/trace_record.h"
#include "runtime/vectors.h"

enum gdb_vectors {
    GDB_SSE,
    GDB_AVX,
    GDB_AVX512,
};

enum gdb_vectors gdb_vectors_here(void); // what a replay on this processor can hold
void gdb_registers_describe(enum gdb_vectors level, struct buffer *xml);
// All of them in the description's order, as the answer to `g`.
void gdb_registers_encode(enum gdb_vectors level, const struct cpu_state *cpu,
                          const struct packed_vectors *vectors, struct buffer *out);
// The general ones, as fields of a stop reply.
void gdb_registers_expedite(const struct cpu_state *cpu, struct buffer *out);
