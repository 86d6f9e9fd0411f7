// What the recorder's files share. The recorder is outside the recorded process: it puts the
// runtime in, translates for it, and turns its log into the trace.
#pragma once

#include <sys/types.h>

#include "record/control.h"
#include "record/dirty.h"
#include "record/files.h"
#include "record/mappings.h"
#include "record/record.h"
#include "record/tracee.h"
#include "record/triggers.h"
#include "record/writer.h"
#include "runtime/record/shared.h"
#include "translate/translator.h"

// One program's life in the process: an exec starts the next.
struct image {
    struct guest guest;
    struct mappings mappings;
    int memory;
    struct home *home;
    struct record_control *shared;
    struct translator *translator;
    struct dirty *dirty;
    bool started; // the runtime has taken the signals over
};

struct recorder {
    struct record_options options;
    pid_t pid;
    int dir, pidfd;
    bool attached;  // not launched by us
    char **command; // that we launched, or NULL
    struct writer *writer;
    struct files files;
    struct triggers triggers;
    bool ring_announced;
    struct image *image; // NULL once the process has left the runtime, or ended
    uint64_t clock;      // at the end of the last image
    uint8_t stream[MAX_STREAM_FDS];
    bool streams_are_one;
    feature_set offered, noted_features;
    char *end;       // why the recording ended before the program; or NULL
    int wait_status; // -1 until we have collected it

    int listener;                         // for control requests; or -1
    uint64_t listened_at;                 // when we last looked for one
    VEC(struct control_request) stoppers; // wait for the trace to be whole
    bool stopped_on_request;              // so its end is no cause for a warning
};

// recorder.c
struct error *recorder_init(struct recorder *recorder, const struct record_options *options,
                            pid_t pid);
void recorder_deinit(struct recorder *recorder);
// Serves the runtime for a moment. False once the recording is over.
bool recorder_serve(struct recorder *recorder);
void recorder_wake(void); // from a signal handler
// Asks the runtime to leave. The first reason given is the one reported.
void recorder_stop(struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2, 3);
void recorder_drop_image(struct recorder *recorder);
struct error *recorder_finish(struct recorder *recorder); // the trace

// inject.c: starts an image. The threads are stopped, and are let go whatever happens.
struct error *inject_runtime(struct recorder *recorder, struct tracee *threads, size_t count);

// image.c
struct error *image_create(struct recorder *recorder, struct image **out);
void image_destroy(struct image *image);
DEFINE_SCOPED(image_destroy, struct image *)
// Tells the translator and the runtime what the process holds, before it enters the runtime.
void image_survey(struct recorder *recorder, struct image *image);
// Writes the memory as it is, while every thread waits.
void image_write(struct recorder *recorder, struct image *image);

// keyframe.c
void keyframes_prepare(struct recorder *recorder, struct image *image, struct remote_calls *calls);
void keyframes_start(struct recorder *recorder, const struct image *image, uint64_t image_bytes);
uint64_t keyframe_write(struct recorder *recorder); // answers REQUEST_KEYFRAME

// exec.c: answers REQUEST_EXEC and follows the process into its next image, if there is one.
void follow_exec(struct recorder *recorder, pid_t inner_tid);

// facts.c
void facts_write_start(struct recorder *recorder);
void facts_write_program(struct recorder *recorder);
void facts_write_features(struct recorder *recorder); // if they have grown
void facts_write_end(struct recorder *recorder);
char *describe_end(enum end_reason reason, uint64_t detail);
