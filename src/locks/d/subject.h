// The process that $target names: one started by -c, or one given by -p.
#pragma once

#include "base/vec.h"
#include "locks/d/program.h"
#include "locks/launch.h"

// All zeroes is no process.
struct d_subject {
    pid_t pid;
    struct launch launch; // of -c
    int folder;           // in /proc, of -p
    bool started, ended;
};

// Splits the command at spaces outside quotes, as DTrace does; no shell is involved.
struct error *d_subject_prepare(struct d_subject *subject, struct arena *arena,
                                const char *command);
struct error *d_subject_find(struct d_subject *subject, uint64_t pid);
// Lets a prepared command run.
struct error *d_subject_start(struct d_subject *subject, struct d_program *program);
bool d_subject_has_ended(struct d_subject *subject, struct d_program *program);
// Ends a command that we started, as DTrace does. A process given by -p is left alone.
void d_subject_close(struct d_subject *subject);
