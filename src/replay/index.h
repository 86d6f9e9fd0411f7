// The index of a trace: keyframes, from which a replay can start. It is only a cache, in a file
// beside the trace; docs/time-travel.md describes it.
#pragma once

#include "replay/engine.h"
#include "replay/history.h"

#define INDEX_SUFFIX ".idx"
#define INDEX_MAGIC "\x89HCI\r\n\x1a\n"

enum {
    INDEX_VERSION = 2,
    INDEX_DEFAULT_RATE = 9900000, // bytes for each recorded second
};

// The file holds a header, blobs, the keyframes and a trailer.
struct index_header {
    char magic[8];
    uint64_t version, trace_identity;
};

struct keyframe {
    uint64_t sequence;
    uint64_t chunk, offset; // of the next stop
    uint64_t threads;       // offset of a blob of records that start the threads
    uint64_t pages;         // offset of a blob of struct page_entry: those that changed
    uint64_t written;       // offset of a blob of struct range: see replay/written.h
};

struct index_trailer {
    uint64_t keyframe_count;
    uint64_t checksum; // XXH3 of all that is before it
};

enum index_state {
    INDEX_MISSING,
    INDEX_STALE, // of another trace, or another version of Hindcast
    INDEX_DAMAGED,
    INDEX_READY,
};

struct trace_index {
    enum index_state state;
    bool is_temporary; // it could not be stored beside the trace
    struct mapped_file file;
    VEC(struct keyframe) keyframes; // in order of time
};

// How long work reports on itself and is ended. The functions may be NULL.
struct supervisor {
    void (*progress)(const char *what, double done); // from 0 to 1; 1 also when it fails
    bool (*cancelled)(void);
    uint64_t deadline_ns; // by monotonic_ns(); past it, work counts as cancelled. 0 for none
};

bool supervisor_cancels(const struct supervisor *supervisor);

const char *index_state_name(enum index_state state);

// The error for cancelled work; its number is EINTR.
struct error *cancelled_error(void);

// Leaves it without keyframes unless its state is INDEX_READY.
void index_open(const struct trace_history *history, struct trace_index *out);
// Takes over `fd`.
void index_adopt(const struct trace_history *history, int fd, struct trace_index *out);
void index_close(struct trace_index *index); // accepts all zeroes

// Replays the whole trace. Keyframes that would pass `most_rate` are left out.
struct error *index_build(const struct trace_history *history, struct file_store *files,
                          uint64_t most_rate, const struct supervisor *supervisor,
                          struct trace_index *out);
