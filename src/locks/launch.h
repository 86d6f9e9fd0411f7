// Starts a program in two steps, so that tracing can begin before its first instruction.
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct launch {
    const char *name;
    pid_t pid;
    int gate; // the child runs the program once it reads a byte here, and exits if we never write
};

// With `output_to_stderr`, the program leaves our standard output alone.
struct error *launch_prepare(char *const *argv, bool output_to_stderr, struct launch *out);
struct error *launch_release(struct launch *launch);
void launch_close(struct launch *launch); // a released program runs on; accepts all zeroes
