// A place in a recording from which a value is followed: a position, a thread and its stack.
#pragma once

#include "origin/flow.h"
#include "origin/origin.h"
#include "replay/trace_target.h"

struct allocator_entry {
    uint64_t address;
    const struct allocator *allocator; // block.c's
};

typedef VEC(struct allocator_entry) allocator_entry_vec;

struct sleuth {
    struct timeline *timeline;
    const struct trace_history *history;
    struct position home; // where the timeline stood
    const struct symbol_options *symbol_options;
    struct target *target; // a view of its own
    struct symbols *symbols;
    struct unwinder *unwinder;
    allocator_entry_vec allocators; // among those symbols
    bool knows_allocators;
    struct origin *origin;      // the result
    uint64_t deadline_ns;       // for following the value itself
    uint64_t proof_deadline_ns; // for the side searches that prove a cause
    unsigned proofs_open;
    bool crossed_gap; // between two intervals of the recording

    int64_t thread_id;
    struct machine machine;
    struct stack stack; // empty until it is asked for
};

struct error *sleuth_init(struct sleuth *sleuth, const struct triage *triage, bool thorough);
void sleuth_deinit(struct sleuth *sleuth); // takes the timeline home

// A proof can take many searches of its own, so it is given up when time runs out. The second
// passes on any other error of the proof.
void sleuth_begin_proof(struct sleuth *sleuth);
struct error *sleuth_end_proof(struct sleuth *sleuth, struct error *err);
#define TRY_TO_PROVE(sleuth, proof)                                                                \
    TRY((sleuth_begin_proof(sleuth), sleuth_end_proof(sleuth, proof)))

struct error *sleuth_go(struct sleuth *sleuth, struct position position, int64_t thread_id);
struct stack sleuth_stack(struct sleuth *sleuth);
size_t sleuth_machine_frames(struct sleuth *sleuth, struct machine_frame *out, size_t limit);

// The last hit before `to`, within the same image.
struct error *sleuth_find_before(struct sleuth *sleuth, const struct search *search,
                                 struct position to, struct whole_hit *out);
// The thread's last instruction before a position; HIT_NONE if it had none.
struct error *sleuth_previous(struct sleuth *sleuth, struct position position,
                              struct whole_hit *out);
// An `accept` for the thread and stack pointer of the hit that is its context.
bool hit_is_in_frame(const struct hit *hit, void *context);
// Its call that returns to `frame`, and where that comes back. HIT_NONE if it is not in the trace.
struct error *sleuth_find_call(struct sleuth *sleuth, const struct machine_frame *frame,
                               struct whole_hit *out);
struct error *sleuth_find_return(struct sleuth *sleuth, uint64_t pc, uint64_t sp,
                                 struct position from, struct whole_hit *out);

// A step for the sleuth's place, in the result's memory.
struct origin_step sleuth_step(struct sleuth *sleuth, const char *format, ...) PRINTF_LIKE(2, 3);
// "parse (app.c:12)", or "memcpy in parse (app.c:12)".
const char *sleuth_site(struct sleuth *sleuth, const struct origin_step *step);
// "counter (0x404040)", "0x7ffd1000 on the stack", or just the address.
const char *sleuth_name_memory(struct sleuth *sleuth, uint64_t address, uint64_t size);
bool sleuth_is_stack(struct sleuth *sleuth, uint64_t address);
