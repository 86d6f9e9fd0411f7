// Runs a trace forwards in a puppet process, from its start, a checkpoint or a keyframe.
#pragma once

#include "replay/file_store.h"
#include "replay/search.h"
#include "replay/state.h"
#include "runtime/puppet/shared.h"
#include "translate/translator.h"

struct engine_options {
    bool count_steps; // know the exact position at every exit, at some cost in speed
    bool checkpoints; // let the puppet copy itself, as checkpoints and keyframes need
    // Gets what the program wrote to its standard output (1) and error (2); may be NULL.
    struct error *(*output)(unsigned stream, const void *bytes, size_t size);
    bool (*touched)(void *context, uint64_t address); // answers REQUEST_TOUCHED; may be NULL
    void *context;
};

struct engine_listener {
    bool (*hit)(const struct hit *hit, void *context); // false stops the run and the hits
    bool (*wants_stop)(void *context);                 // asked many times a second; or NULL
    void *context;
    void (*record)(const struct record *record, void *context); // each one applied; or NULL
};

// A sleeping copy of the puppet.
struct checkpoint {
    struct position position;
    pid_t pid;
    unsigned slot;
    size_t chunk, applied;
    struct process_state state;
};

// How to rebuild the process at a keyframe, and where its records go on.
struct restart {
    uint64_t sequence;
    size_t image, chunk, offset; // the chunks that begin its image and that hold its next stop
    const struct process_state *state;
    // Replaces `records` with the next of those that rebuild it; leaves it empty after the last.
    struct error *(*next)(void *context, struct buffer *records);
    void *context;
};

// One thread creates, runs and destroys an engine.
struct engine {
    const struct trace *trace;
    struct file_store *files;
    struct engine_options options;
    struct engine_listener listener;

    // While `stopped`.
    struct position position;
    struct position previous; // the last one of the sequence before, if the run came through it
    struct process_state state;
    enum stop_reason reason;
    VEC(struct checkpoint) checkpoints; // by position; all are of the present image

    struct guest guest;
    struct home *home;
    struct replay_control *shared;
    struct translator *translator;
    size_t image; // index of its first chunk
    pid_t puppet, group;
    struct position goal;
    bool stopped; // the puppet waits for a goal

    size_t chunk;                  // index of the one in the puppet's log
    struct buffer records;         // our own copy of it
    size_t applied;                // how much of it `state` has seen
    bool delivered;                // the puppet has had it
    const struct restart *restart; // until its records have all gone to the puppet
    struct string_map strings;

    const struct search *search;
    u64_vec return_sites;              // of the calls that it has met
    uint16_t watch_index[MAX_WATCHES]; // the search's, for each of the puppet's
    uint64_t batches;
    bool satisfied; // the listener wants no more hits
};

// Refuses a trace that needs a processor feature that is missing here.
struct error *engine_create(const struct trace *trace, struct file_store *files,
                            const struct engine_options *options, struct engine **out);
void engine_destroy(struct engine *engine);
DEFINE_SCOPED(engine_destroy, struct engine *)

// After any error the engine is nowhere, and its checkpoints are gone.

// Stops at the first position of the image that begins in that chunk.
struct error *engine_start_image(struct engine *engine, size_t chunk);
// Runs to the first position at or after `goal`; from the trace's start if it is nowhere.
struct error *engine_run(struct engine *engine, struct position goal, enum stop_reason *reason);

size_t engine_read(struct engine *engine, uint64_t address, void *out, size_t size);
size_t puppet_read(pid_t puppet, uint64_t address, void *out, size_t size); // or a checkpoint's

// engine_jump.c. Before a jump within an image, invalidate the code that differs there.
struct error *engine_checkpoint(struct engine *engine);
void engine_drop_checkpoint(struct engine *engine, size_t index);
struct error *engine_restore(struct engine *engine, size_t index);
struct error *engine_start_keyframe(struct engine *engine, const struct restart *restart);

// engine_search.c. Either pointer may be NULL. Set a search only while stopped.
void engine_set_search(struct engine *engine, const struct search *search,
                       const u64_vec *return_sites);
void engine_check_accesses(struct engine *engine, unsigned operand_flags);

// Between the engine's own files.
struct error *engine_new_home(struct engine *engine, size_t image, uint64_t address);
struct error *engine_load_chunk(struct engine *engine, size_t index);
void engine_deliver(struct engine *engine, const struct buffer *records);
void engine_follow_vdso(struct engine *engine);
void engine_order(struct engine *engine, enum order order, unsigned slot);
struct error *engine_await_request(struct engine *engine, pid_t from);
struct error *engine_await_stop(struct engine *engine);
struct error *engine_fail(struct engine *engine, struct error *err);
struct error *engine_wake(struct engine *engine, unsigned slot, pid_t sleeper);
void engine_install_search(struct engine *engine);
void engine_take_hits(struct engine *engine);
