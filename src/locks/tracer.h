// The BPF programs in src/locks/bpf: loading and attaching them, and reading their maps.
// Nothing is pinned, so however this process ends, the kernel detaches them.
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "locks/bpf/records.h"

struct tracer_options {
    u64_vec pids; // none means the whole system
    bool follow_children;
    bool skip_user, skip_kernel;
    bool no_lock_hooks;   // hook no kernel function, and see no process but the traced ones
    bool spin_holders;    // see every contended release of a spinlock or an rwlock
    bool no_kernel_reads; // follow no kernel pointer
    uint64_t min_wait_ns;
};

struct tracer_sink {
    void (*sample)(const struct stack_sample *sample, void *context);
    // A tally that names a sample comes after that sample.
    void (*tally)(const struct tally_key *key, const struct tally *tally, void *context);
    void *context;
};

struct tracer;

// Loads what the kernel permits of that. It fails only if no lock at all could be traced.
struct error *tracer_load(const struct tracer_options *options, struct tracer **out);
struct error *tracer_start(struct tracer *tracer, const struct tracer_sink *sink);
void tracer_destroy(struct tracer *tracer);
DEFINE_SCOPED(tracer_destroy, struct tracer *)

const string_vec *tracer_limits(const struct tracer *tracer); // what it had to do without

int tracer_fd(const struct tracer *tracer); // readable when there are samples
void tracer_read_samples(struct tracer *tracer);

// Call this a few times a second, to keep the maps from filling up.
void tracer_tick(struct tracer *tracer);
// Hands over every tally so far.
void tracer_flush(struct tracer *tracer);
// Stops counting, and hands over the rest.
void tracer_stop(struct tracer *tracer);
// Hands over the waits that have not ended, up to `now`, and the holds likewise, but no more of one
// than the time since `began`. They will be tallied again when they end.
void tracer_list_unfinished(struct tracer *tracer, uint64_t began, uint64_t now);

bool tracer_stack_node(struct tracer *tracer, uint64_t hash, struct stack_node *out);
void tracer_teach(struct tracer *tracer, uint64_t hash, struct stack_node node);
bool tracer_kernel_stack(struct tracer *tracer, uint64_t hash, struct kernel_stack *out);
// As the kernel prints it with %pS, or NULL. The text lasts until the next call.
const char *tracer_describe_address(struct tracer *tracer, uint64_t address);

struct tracer_losses {
    uint64_t events, stacks;
};
struct tracer_losses tracer_losses(const struct tracer *tracer);
