// System calls made in the name of a thread that we hold.
#pragma once

#include "record/tracee.h"

enum {
    CALL_STUB_SIZE = 224
};

// Calls run through a few instructions, borrowed from the end of the vDSO, that afterwards put the
// thread's state back. So if we die at any moment, the thread goes on as if nothing had happened.
struct remote_calls {
    struct tracee *tracee;
    const struct filters *filters; // if set, no call is made that they would punish
    int memory;
    uint64_t place, stub;
    uint64_t text; // the address of the string given at the start
    uint8_t saved[CALL_STUB_SIZE];
};

struct error *remote_calls_begin(struct remote_calls *calls, struct tracee *tracee, int memory,
                                 uint64_t vdso_end, const char *text);
// A failed call is an error with its errno.
struct error *remote_call(struct remote_calls *calls, const char *what, uint64_t *result,
                          long number, const uint64_t args[6]);
#define REMOTE_CALL(calls, result, name, ...)                                                      \
    remote_call(calls, #name, result, SYS_##name, (const uint64_t[6]){__VA_ARGS__})
// A memory file named by the string given at the start, open in the process and here.
struct error *remote_memory_file(struct remote_calls *calls, int dir, uint64_t *theirs, int *ours);
void remote_calls_end(struct remote_calls *calls); // leaves the thread stopped, in its own state
