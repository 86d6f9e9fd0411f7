// A stop makes a blocked write return a part, and only the runtime can do the rest of every kind.
// Until the thread is sent there, it hangs on a few instructions in the vDSO that finish the plain
// kinds. So its write stays whole if we die meanwhile, or find that we cannot put the runtime in.
#pragma once

#include "record/tracee.h"

enum {
    LIFELINE_SIZE = 48
};

struct lifeline {
    uint64_t place; // 0 until it is laid
    unsigned users;
    uint8_t saved[LIFELINE_SIZE];
};

void lifeline_lay(struct lifeline *line, int dir, pid_t pid);
// Captures a thread that has just stopped, if it needs the line.
void lifeline_tie(struct lifeline *line, struct tracee *thread, int dir);
void lifeline_take_up(struct lifeline *line, int dir); // unless a thread has been let go on it
