// What happened when in a recording, from one pass over its records and without running it.
// Times are sequences: something that "begins at" one is first seen at its step 0.
#pragma once

#include "base/order.h"
#include "format/position.h"
#include "replay/state.h"

#define NEVER UINT64_MAX

struct history_thread {
    uint64_t unique; // its index, plus one; unlike `id`, never used again
    int64_t id;
    char name[16];                      // the last one
    uint64_t created, ended;            // or NEVER
    uint64_t first_active, last_active; // NEVER if it never ran
};

// From `sequence` until the next turn, this thread runs.
struct history_turn {
    uint64_t sequence;
    size_t thread; // index
};

struct history_module {
    const char *path;
    uint64_t file; // in the trace
    uint64_t start, end;
    uint64_t loaded, unloaded; // or NEVER
};

struct history_signal {
    uint64_t sequence; // it strikes at the last step of this one; see timeline_last_step()
    size_t thread;
    uint64_t pc;
    struct traced_signal signal;
    bool is_fault; // raised by the instruction at `pc`
    bool is_fatal;
};

// A stretch that starts from nothing: at the beginning, after an exec, after a gap.
struct history_image {
    uint64_t first, end; // it has the sequences before `end`; the last image has that one too
    size_t chunk;
    uint64_t home;
    bool follows_gap; // in the run of one program, and not an exec
};

struct history_mark {
    uint64_t sequence;
    const char *label;
};

struct history_time {
    uint64_t sequence, ns;
};

struct code_change {
    uint64_t sequence, start, end;
};

struct history_chunk {
    uint64_t sequence, bytes;    // at its start
    struct process_state *state; // there, for some of them; else NULL
};

// Every list is in order of time.
struct trace_history {
    const struct trace *trace;
    struct position first, last;
    struct process_state end; // at the last position
    VEC(struct history_thread) threads;
    VEC(struct history_turn) turns;
    VEC(struct history_module) modules;
    VEC(struct history_signal) signals;
    VEC(struct history_image) images;
    VEC(struct history_mark) marks;
    VEC(struct history_time) times;
    VEC(struct code_change) code_changes;
    VEC(struct history_chunk) chunks;
    struct string_map strings;
};

// `out` must not move afterwards, nor outlive the trace.
struct error *trace_history_read(const struct trace *trace, struct trace_history *out);
void trace_history_deinit(struct trace_history *history);

// How many items of a list whose items begin with a sequence are at or before this one.
#define history_count_to(list, sequence)                                                           \
    count_up_to((list)->items, (list)->count, sizeof *(list)->items, 0, sequence)

const struct history_thread *history_thread_at(const struct trace_history *history,
                                               uint64_t sequence); // the one that runs
const struct history_image *history_image_at(const struct trace_history *history,
                                             uint64_t sequence);
const struct history_signal *history_signal_at(const struct trace_history *history,
                                               uint64_t sequence); // or NULL

// Wall-clock time in nanoseconds since 1970, to about a millisecond, and back.
uint64_t history_time_at(const struct trace_history *history, uint64_t sequence);
uint64_t history_sequence_at_time(const struct trace_history *history, uint64_t ns);
uint64_t history_duration(const struct trace_history *history);

// An estimate of the nanoseconds that a replay takes to get there, and back.
uint64_t history_cost_at(const struct trace_history *history, uint64_t sequence);
uint64_t history_sequence_at_cost(const struct trace_history *history, uint64_t cost);

// The state once the records before `offset` in that chunk have taken effect. `out` has its own
// `strings` already.
struct error *history_state_at(const struct trace_history *history, size_t chunk, size_t offset,
                               struct process_state *out);
