// What the replay engine and its puppet agree on, beyond runtime/abi.h. The puppet runs code from
// a trace, so the engine checks whatever it reads here.
#pragma once

#include "runtime/abi.h"
#include "runtime/puppet/hit.h"
#include "runtime/vectors.h"

enum {
    PUPPET_FILES_FD = 0, // the content of the mapped files, read-only
    PUPPET_MEMORY_FD = 1,
    OUTPUT_BUFFER_SIZE = RECORD_MAX_DATA,
    CHECKPOINT_SLOTS = 64,
    MAX_WATCHES = 64,
    RETURN_SITE_SLOTS = 8192,
    MAX_PROTECTIONS = 4096,
    HIT_BUFFER_SIZE = 256 * 1024,
};

#define PUPPET_CLONE_FLAGS (CLONE_PARENT | SIGCHLD)

// In the puppet's own memory at HOME_SPARE, by slot. Up to date whenever the puppet has stopped.
struct puppet_thread {
    struct cpu_state cpu;
    int32_t id;
    struct xsave_area vectors;
};

_Static_assert(HOME_SPARE + MAX_THREADS * sizeof(struct puppet_thread) <= HOME_SIZE,
               "every thread fits in the home");

enum replay_request {
    // Answers the size of the next chunk, put in the log, or 0; and where in it to begin.
    REQUEST_RECORDS = REQUEST_FIRST_OWN,
    REQUEST_FILE,     // id, offset, size; answers the offset in PUPPET_FILES_FD and the size there
    REQUEST_OUTPUT,   // only so that the buffer is emptied, as it is at every request
    REQUEST_STOPPED,  // enum stop_reason; answers enum order, a checkpoint's slot
    REQUEST_DIVERGED, // enum divergence, pc, what was expected, what was found
    REQUEST_HITS,     // only so that they are taken
    REQUEST_COPIED,   // the id of the process that was asked for, or -errno
    REQUEST_TOUCHED,  // an address in closed memory; answers whether it has been opened
};

enum order {
    ORDER_GO_ON,
    ORDER_CHECKPOINT,
};

enum stop_reason {
    STOPPED_AT_GOAL,
    STOPPED_AT_END,
    STOPPED_ON_REQUEST,
};

enum divergence {
    DIVERGED_REGISTERS,
    DIVERGED_PATH, // the next stop was missed, or another kind of stop came
    DIVERGED_CALL,
    DIVERGED_OUTPUT,
    DIVERGED_FAULT,
    DIVERGED_NO_CODE,
    DIVERGED_RECORD, // it makes no sense
    DIVERGED_MEMORY, // a mapping could not be made here
};

struct puppet_search {
    struct watch watches[MAX_WATCHES]; // of reads and writes
    uint32_t watch_count;
    int32_t stepped_thread; // each of its instructions is a hit; 0 for none
    uint32_t batch;         // how many hits to gather before handing them over
    bool with_state, system_calls;
    bool wants_faults; // report each interrupt that may be one; the engine knows which are
    uint64_t last_instruction[3];             // tells which was last reported; zeroes for none
    uint64_t return_sites[RETURN_SITE_SLOTS]; // some of those that the engine has seen

    uint32_t size, count;
    _Alignas(8) uint8_t buffer[HIT_BUFFER_SIZE];
};

struct protection {
    uint64_t start, end;
    bool open;
};

struct replay_control {
    // From the engine.
    struct position goal;
    atomic_uint stop_wanted;
    bool has_fsgsbase, wants_output;
    bool has_checkpoints; // the first puppet only sleeps, in slot 0
    bool restoring;       // the records rebuild a keyframe, and the translations are right for it
    uint64_t ticks_to_keyframe; // from the last stop before it
    atomic_uint wakes[CHECKPOINT_SLOTS];
    struct puppet_search search;
    bool reports_touches;      // see replay/page_use.h. Files are then mapped closed
    uint32_t protection_count; // to be set, in order, after the answer
    struct protection protections[MAX_PROTECTIONS];

    // From the puppet, with each request.
    struct position position; // its steps are exact where they are counted, and at a goal
    struct position previous; // the last one of the sequence before
    uint64_t applied;         // how much of the log has taken effect
    uint32_t output_stream, output_size;
    uint8_t output[OUTPUT_BUFFER_SIZE];
};

_Static_assert(sizeof(struct control) + sizeof(struct replay_control) <= HOME_TABLES - HOME_CONTROL,
               "the control block fits its place");
