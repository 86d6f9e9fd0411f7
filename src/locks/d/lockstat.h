// The lockstat provider: where in the kernel each probe is hooked, and the code that turns a hook's
// arguments into the probe's.
#pragma once

#include "locks/d/assembler.h"
#include "locks/d/program.h"

enum d_role {
    D_PASS,       // fires at once: a release, or an acquire that cannot fail
    D_TRIED,      // fires if the result is true
    D_MAY_FAIL,   // the result is 0 or an error
    D_SPIN_BEGIN, // entry to a slow path
    D_SPIN_END,
    D_CONTENTION_BEGIN,
    D_CONTENTION_END,
};

struct d_hook {
    const char *name; // of the function or tracepoint
    uint32_t btf_id;
    enum bpf_attach_type attach_type;
    enum d_role role;
    uint64_t probes; // that it fires, or keeps the time for
    int reader;      // D_RW_READER or D_RW_WRITER, for an rwlock's function
    int argument_count;
};

typedef VEC(struct d_hook) d_hooks;

// Chooses hooks for `wanted` probes from the kinds that the kernel permits, and returns the probes
// that they cover.
uint64_t d_lockstat_choose(const struct btf *types, uint64_t wanted, bool functions,
                           bool tracepoints, d_hooks *out);

// Whose events count, and what their ids are.
struct d_viewpoint {
    int32_t own_pid;
    int32_t only_pid;                           // or 0
    uint64_t namespace_device, namespace_inode; // of our PID namespace; 0 for the first one
};

struct d_viewpoint d_lockstat_viewpoint(const struct d_program *program);
struct error *d_lockstat_compile(struct d_program *program, const struct d_viewpoint *viewpoint,
                                 const struct d_hook *hook, size_t index, d_instructions *out);
