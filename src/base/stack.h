// Frames, stacks and waits: the vocabulary that parsers, unwinders, analyses and reports share.
// Strings belong to whoever made the value (the target or its symbols) and last as long.
#pragma once

#include "base/common.h"

// How a frame was found.
enum frame_trust {
    TRUST_REGISTERS, // the thread's own registers, or those saved in a signal frame
    TRUST_CFI,       // unwind tables
    TRUST_FRAME_POINTER,
    TRUST_SCAN,    // a word on the stack that follows a call instruction
    TRUST_RUNTIME, // a managed runtime's own stack walker
    TRUST_LISTING, // another tool's word, as pasted
};

struct frame {
    const char *function; // demangled, without parameters or symbol version; NULL if unknown
    const char *module;   // file name without its folder; NULL if unknown
    const char *file;     // NULL if unknown
    uint64_t address;     // the pc of the innermost frame, the return address of the others
    uint64_t offset;      // from the function; from the module when the function is unknown
    uint32_t line;        // 0 if unknown
    enum frame_trust trust;
    bool has_address, has_offset;
    bool inlined; // into the next frame
    bool stale;   // probably returned already
};

// Why a stack has no more frames.
enum stack_end {
    STACK_END_UNKNOWN,    // the evidence does not say
    STACK_END_COMPLETE,   // the thread's entry point was reached
    STACK_END_NO_CONTEXT, // there were no registers to start from
    STACK_END_NO_MEMORY,  // the rest of the stack is not in the evidence
    STACK_END_LOST,       // no method found a caller
    STACK_END_TOO_DEEP,   // cut at the frame limit
};

struct stack {
    const struct frame *frames; // innermost first; threads with the same stack may share them
    size_t count;
    enum stack_end end;
};

enum wait_kind {
    WAIT_NONE,
    WAIT_MUTEX,
    WAIT_RWLOCK_READ,  // wants to read
    WAIT_RWLOCK_WRITE, // wants to write
    WAIT_JOIN,
    WAIT_CRITICAL_SECTION,
    WAIT_MONITOR,      // a Java or .NET object's monitor
    WAIT_SYNCHRONIZER, // java.util.concurrent's ownable locks
};

#define NO_THREAD SIZE_MAX

// What a thread is blocked on.
struct wait {
    enum wait_kind kind;
    bool timed;       // it gives up after a time-out
    uint64_t address; // of the lock; 0 if unknown
    const char *name; // of the lock; NULL if unknown
    size_t owner;     // index of the owning thread, or NO_THREAD; meaningless for WAIT_NONE
    int64_t owner_id; // the owner's OS id, also when no such thread exists any more; else 0
};

// The names used in JSON.
const char *frame_trust_name(enum frame_trust trust);
const char *stack_end_name(enum stack_end end);
const char *wait_kind_name(enum wait_kind kind);
