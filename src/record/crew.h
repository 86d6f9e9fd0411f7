// The crew: all the recorders of one command. The first runs on the command's thread; each child,
// and each program that a monitor catches, gets a thread of its own.
#pragma once

#include "record/recorder.h"

struct crew {
    struct record_options options;
    pthread_mutex_t lock;     // for naming traces
    atomic_uint running;      // threads
    atomic_uint recordings;   // of those, how many have got that far
    uint64_t most_recordings; // 0 for no limit
    atomic_bool failed;       // a trace could not be written to its end
};

void crew_init(struct crew *crew, const struct record_options *options);
void crew_deinit(struct crew *crew); // waits as crew_wait does

// From now on, SIGINT, SIGTERM or SIGHUP ends every recording, and a second one ends us. We cannot
// be suspended, because the programs would wait for us.
void crew_catch_interrupts(void);
void crew_interrupt(void);
bool crew_is_interrupted(void);
void crew_announce_ready(const struct record_options *options); // through --ready-file

enum arrival {
    ARRIVES_FORKED,  // it waits in its parent's runtime
    ARRIVES_BY_EXEC, // it is about to call exec
    ARRIVES_IN_EXEC, // the kernel holds it there
    ARRIVES_RUNNING,
};

struct newcomer {
    pid_t pid;
    enum arrival arrival;
    const char *mode;           // for the trace's facts
    struct span runtime_stacks; // ARRIVES_FORKED: its parent's thread blocks
    bool of_recorded_parent, ran_natively;
    uint64_t inherited_filters; // ARRIVES_RUNNING: as its parent's recorder counts them
    // Hears that it has its new program after an exec, and may turn it down. Or NULL.
    bool (*is_wanted)(const struct crew *crew, pid_t pid);
};

// newcomer.c: records another process. One that waits for us may go on once this returns.
void crew_add(struct crew *crew, const struct newcomer *newcomer);
bool crew_wait(struct crew *crew); // for those; false if any trace has failed

// Where a new trace goes; `program` is its name. The caller holds the lock and frees the result.
char *crew_name_trace(const struct crew *crew, const char *program, pid_t pid, bool is_first);

// children.c
#define CHILD_MODE "child"
// Between intervals, nothing tells of a new child. This finds those that are there by now.
void children_look(struct recorder *recorder);
void children_leave_out_present(struct recorder *recorder);        // from that
pid_t children_find(const struct recorder *recorder, pid_t inner); // 0 if it has no such child
// Answers REQUEST_FORKED and REQUEST_CHILD_EXEC.
void children_serve(struct recorder *recorder, enum arrival arrival, pid_t inner);
