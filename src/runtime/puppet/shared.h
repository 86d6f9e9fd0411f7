// What the replay engine and its puppet agree on, beyond runtime/abi.h. The puppet runs code from
// a trace, so the engine checks whatever it reads here.
#pragma once

#include "format/position.h"
#include "runtime/abi.h"
#include "runtime/vectors.h"

enum {
    PUPPET_FILES_FD = 0, // the content of the mapped files, read-only
    PUPPET_MEMORY_FD = 1,
    OUTPUT_BUFFER_SIZE = RECORD_MAX_DATA,
};

// In the puppet's own memory at HOME_SPARE, by slot. Up to date whenever the puppet has stopped.
struct puppet_thread {
    struct cpu_state cpu;
    struct xsave_area vectors;
};

_Static_assert(HOME_SPARE + MAX_THREADS * sizeof(struct puppet_thread) <= HOME_SIZE,
               "every thread fits in the home");

enum replay_request {
    REQUEST_RECORDS = REQUEST_FIRST_OWN, // answers the size of the next chunk, put in the log; or 0
    REQUEST_FILE,     // id, offset, size; answers the offset in PUPPET_FILES_FD and the size there
    REQUEST_OUTPUT,   // only so that the buffer is emptied, as it is at every request
    REQUEST_STOPPED,  // enum stop_reason; answered when there is a new goal
    REQUEST_DIVERGED, // enum divergence, pc, what was expected, what was found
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

struct replay_control {
    // From the engine.
    struct position goal;
    atomic_uint stop_wanted;
    bool has_fsgsbase, wants_output;

    // From the puppet, with each request.
    struct position position; // its steps are exact where they are counted, and at a goal
    uint64_t applied;         // how much of the log has taken effect
    uint32_t output_stream, output_size;
    uint8_t output[OUTPUT_BUFFER_SIZE];
};

_Static_assert(sizeof(struct control) + sizeof(struct replay_control) <= HOME_TABLES - HOME_CONTROL,
               "the control block fits its place");
