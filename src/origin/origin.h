// Where a value in a recording came from, and when a hang's waits began.
#pragma once

#include "format/position.h"
#include "threads/triage.h"

struct origin_step {
    struct position position; // before the instruction
    uint64_t time_ns;
    int64_t thread_id;
    const char *summary; // a clause
    struct stack stack;
    size_t own_frame;   // the first that is not the C or C++ library's
    const char *source; // that frame's line of text, or NULL
};

typedef VEC(struct origin_step) step_vec;

// A result owns its strings and frames.
struct origin {
    // heap-overflow, use-after-free, double-free, smashed-stack, race, null-pointer,
    // uninitialised, use-after-return; or NULL.
    const char *kind;
    const char *cause;  // whole sentences, or NULL
    bool is_unset;      // the value is from memory that nothing had set
    bool gave_up_proof; // for lack of time, so there may be a cause that is not named
    bool is_in_finding; // the crash's summary has been given the cause
    uint64_t time_ns;   // of the position that was asked about
    step_vec steps;     // back in time; the last is the culprit, or as far as it could be followed
    step_vec related;   // what else proves the cause, such as the allocation
    step_vec waits;     // when each thread of a hang began to wait, and took the lock it holds
    struct arena arena;
};

void origin_destroy(struct origin *origin);
DEFINE_SCOPED(origin_destroy, struct origin *)

// The triage's target is a recording, and stands where it stood afterwards. Leaves *out NULL if
// there is neither a crash nor a hang. Unless `thorough`, long searches are given up.
struct error *origin_explain(const struct triage *triage, bool thorough, struct origin **out);

struct value_request {
    const char *name; // as the user called it
    int64_t thread_id;
    bool in_register;
    uint64_t address; // or the general register's hardware number
    uint64_t size;    // at most the first 8 bytes are followed
};

// The same for any value at the target's position.
struct error *origin_of_value(const struct triage *triage, const struct value_request *request,
                              bool thorough, struct origin **out);
