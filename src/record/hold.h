// All the threads of a process under ptrace at once.
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "base/vec.h"
#include "record/lifeline.h"

// Give `dir` and `pid`, and zeroes for the rest.
struct held_process {
    int dir;
    pid_t pid;
    VEC(struct tracee) threads;
    struct map seen; // thread ids
    struct lifeline lifeline;
    pthread_t reaper;
    atomic_uint reaping;
    bool is_hurried;
    int usual_priority;
};

// Raises our priority where we may, until the threads are let go: they all wait for us.
void hold_hurry(struct held_process *hold);
void hold_relax(struct held_process *hold);
// Stops every thread, without capturing it. On failure, they have all been let go.
struct error *hold_stop(struct held_process *hold);
// For a process that runs natively. It also captures the threads, and keeps them even if it fails:
// with EAGAIN if one is stuck, with ESRCH after an exec or the end.
struct error *hold_capture(struct held_process *hold);
// Lets the threads run although job control has stopped the process, until they are let go.
// Call it again and again meanwhile.
void hold_escort(struct held_process *hold);
// Lets every thread go on as it was, and makes the hold ready for use again.
void hold_release(struct held_process *hold);
void hold_release_stopped(struct held_process *hold); // its first half, which does not wait
void hold_move(struct held_process *from, struct held_process *to); // which holds nothing yet
// As hold_release, if the threads have been let go one by one.
void hold_forget(struct held_process *hold);
