// A recording that can be moved through in both directions, and searched.
// One thread makes all the calls. After an error, Ctrl-C included, the position is as it was.
#pragma once

#include "replay/scan.h"
#include "target/target.h"

struct timeline {
    struct recording recording;
    struct supervisor supervisor;
    struct position position;
    const char *sysroot; // borrowed: where the files that the trace lacks are found; or NULL
    // Private.
    struct traveller traveller;
    bool index_tried, uninterruptible;
};

// Takes the trace over. Starts at the first position; nothing runs until it is needed.
struct error *timeline_open(struct trace *trace, const struct supervisor *supervisor,
                            struct timeline **out);
void timeline_destroy(struct timeline *timeline);
DEFINE_SCOPED(timeline_destroy, struct timeline *)

static inline const struct trace_history *timeline_history(const struct timeline *timeline)
{
    return &timeline->recording.history;
}

// Builds it anew. The calls below build it by themselves when it pays.
struct error *timeline_build_index(struct timeline *timeline, uint64_t most_rate);

// To the first position at or after `goal`, or to the last of all.
struct error *timeline_seek(struct timeline *timeline, struct position goal);

// Back to a position where it has stood. Nothing runs until the process there is looked at.
static inline void timeline_return(struct timeline *timeline, struct position position)
{
    timeline->position = position;
}

// These do not move.
// The last position of a sequence: where its tick, system call or signal comes.
struct error *timeline_last_step(struct timeline *timeline, uint64_t sequence,
                                 struct position *out);
// The position before a valid one, in whichever thread; the first of all has itself.
struct error *timeline_previous(struct timeline *timeline, struct position position,
                                struct position *out);
// The first hit in [from, to), or the last if `backwards`. Its kind is HIT_NONE if there is none.
// Never a return.
struct error *timeline_find(struct timeline *timeline, const struct search *search,
                            struct position from, struct position to, bool backwards,
                            struct whole_hit *out);
// Every hit in [from, to), through scan_next(). The timeline may be used and moved meanwhile.
struct error *timeline_scan(struct timeline *timeline, const struct search *search,
                            struct position from, struct position to, struct scan **out);

// Runs as a debugger does, forwards or backwards according to `limit`, until a hit or the limit.
// It stops before an instruction that is a hit. At an access it stops after the instruction when
// going forwards, and before it when going backwards. With `stepped_thread` this is one step of
// that thread. The kind of `out` is HIT_NONE at the limit.
struct error *timeline_move(struct timeline *timeline, const struct search *search,
                            struct position limit, struct whole_hit *out);

// The process at the position. The state lasts until the next call that runs anything.
struct error *timeline_state(struct timeline *timeline, const struct process_state **out);
// Up to the first byte that is not mapped or not known.
size_t timeline_read(struct timeline *timeline, uint64_t address, void *out, size_t size);
// Appends the pages there that may hold other than zeroes or their file's bytes.
void timeline_touched_pages(struct timeline *timeline, uint64_t start, uint64_t end,
                            range_vec *out);
// For the `accept` of a backward search that only steps: reads wherever that has got to.
size_t timeline_peek(struct timeline *timeline, uint64_t address, void *out, size_t size);
// `slot` is the thread's index in the state. `vectors` may be NULL.
struct error *timeline_registers(struct timeline *timeline, size_t slot, struct cpu_state *cpu,
                                 struct packed_vectors *vectors);

static inline struct position position_after(struct position position)
{
    return (struct position){position.sequence, position.steps + 1};
}

// Between the timeline's own files: builds the index if it is missing and `cost` is high.
struct error *timeline_want_index(struct timeline *timeline, uint64_t cost);
