// Runs a trace forwards in a puppet process.
#pragma once

#include "replay/file_store.h"
#include "replay/state.h"
#include "runtime/puppet/shared.h"
#include "translate/translator.h"

struct engine_options {
    bool count_steps; // know the exact position at every exit, at some cost in speed
    // Gets what the program wrote to its standard output (1) and error (2); may be NULL.
    struct error *(*output)(unsigned stream, const void *bytes, size_t size);
};

// One thread creates, runs and destroys an engine.
struct engine {
    const struct trace *trace;
    struct file_store *files;
    struct engine_options options;

    // As of the last return from engine_run.
    struct position position;
    struct process_state state;

    struct guest guest;
    struct home *home;
    struct replay_control *shared;
    struct translator *translator;
    pid_t puppet;
    bool stopped; // the puppet waits for a goal

    size_t chunk;          // index of the one in the puppet's log
    struct buffer records; // our own copy of it
    size_t applied;        // how much of it `state` has seen
    bool delivered;        // the puppet has had it
    struct string_map strings;
};

// Refuses a trace that needs a processor feature that is missing here.
struct error *engine_create(const struct trace *trace, struct file_store *files,
                            const struct engine_options *options, struct engine **out);
void engine_destroy(struct engine *engine);
DEFINE_SCOPED(engine_destroy, struct engine *)

// Runs to the first position at or after `goal`. A divergence is an error, and final.
struct error *engine_run(struct engine *engine, struct position goal, enum stop_reason *reason);

size_t engine_read(struct engine *engine, uint64_t address, void *out, size_t size);
