// What a replay can look out for, and what it reports. Freestanding.
#pragma once

#include "format/position.h"
#include "format/trace_record.h"

enum access {
    ACCESS_READ = 1,
    ACCESS_WRITE = 2, // by the program, the kernel or another process, and by mapping changes
    ACCESS_EXECUTE = 4,
    ACCESS_CHANGE = 8, // a write that leaves other bytes than were there
};

// A breakpoint is one byte with ACCESS_EXECUTE.
struct watch {
    uint64_t start, end;
    unsigned access;
};

enum hit_kind {
    HIT_NONE,
    HIT_INSTRUCTION, // `size` is its length, or 0 where every instruction is reported
    HIT_ACCESS,      // by the instruction
    HIT_WRITTEN,     // from outside; `source` says by whom
    HIT_MAPPED,      // the memory was mapped, moved, discarded or unmapped; `source` is the record
    HIT_CALL,        // at a function's first instruction; `address` is its return address
    HIT_RETURN,      // just back in the caller; `address` is the function
    HIT_SYSTEM_CALL, // `address` is its number and `value` its result; `size` is 0 in the vDSO
};

enum {
    NO_WATCH = UINT16_MAX
};

// The position is the one before the instruction runs.
struct hit {
    struct position position;
    uint64_t pc, sp;
    uint64_t address, size; // of the whole access
    // Up to 8 bytes, after and before: all of a small access, else its first watched ones.
    uint64_t value_address, value, old_value;
    uint64_t call; // the same in a HIT_CALL and its HIT_RETURN; calls count from 1
    int32_t thread_id;
    uint16_t watch; // index of the one that matched, or NO_WATCH
    uint8_t kind;   // enum hit_kind
    uint8_t access; // enum access: all that the instruction did there, asked for or not
    uint8_t source; // enum write_source or enum record_kind
    uint8_t value_size;
    bool faults;    // a HIT_INSTRUCTION whose instruction raises a signal instead of running
    bool has_state; // a struct hit_state follows
};

// The thread before the instruction.
struct hit_state {
    struct cpu_state cpu;
    uint64_t xmm[16][2];
    uint64_t stack[8]; // from the stack pointer up
};

// Room for a copy of any hit.
struct whole_hit {
    struct hit hit;
    struct hit_state state;
};

static inline size_t hit_size(const struct hit *hit)
{
    return hit->has_state ? sizeof(struct whole_hit) : sizeof *hit;
}

static inline const struct hit_state *hit_state(const struct hit *hit)
{
    return hit->has_state ? &((const struct whole_hit *)hit)->state : NULL;
}
