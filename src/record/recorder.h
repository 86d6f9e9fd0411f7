// What the recorder's files share. The recorder is outside the recorded process: it puts the
// runtime in, translates for it, and turns its log into the trace.
#pragma once

#include <sys/types.h>

#include "record/control.h"
#include "record/dirty.h"
#include "record/files.h"
#include "record/hold.h"
#include "record/mappings.h"
#include "record/record.h"
#include "record/remote_calls.h"
#include "record/seccomp.h"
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
    uint64_t kicked_at, stuck_thread;
    bool leave_wanted; // the interval is over, although the recording is not
    struct twin *twin; // while the first image is still being read from it
};

struct pending_mark {
    struct control_request request;
    char label[MARK_SIZE];
    bool is_posted;
};

struct recorder {
    struct crew *crew;
    struct record_options options; // `path` is this trace's own
    char *path;
    const char *mode; // how the recording began
    bool is_first;    // see struct subject
    pid_t pid;
    int dir, pidfd;
    bool attached;               // not launched by us
    char **command;              // that we launched, or NULL
    struct intervals *intervals; // NULL if the whole run is recorded
    u64_vec known_children;      // with intervals
    bool is_on_trial;   // a child with no interval yet, whose trace may not be worth keeping
    bool program_noted; // in the facts
    bool ran_natively;  // its present program
    struct held_process hold;
    uint64_t paused_at; // when we stopped the running process, or 0
    struct filters filters;
    bool filters_are_inherited; // from us or a recorded parent; true until the first look
    uint64_t inherited_filters; // how many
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
    VEC(struct pending_mark) marks;
    bool stopped_on_request; // so its end is no cause for a warning

    int log; // or -1
    uint64_t status_shown_at, written_when_shown;
};

struct subject {
    pid_t pid;
    const char *mode;
    char **command; // if we launch it
    bool is_first;  // of its crew, and so the one that the user has named the trace for
};

// recorder.c. Call recorder_deinit also if recorder_init fails.
struct error *recorder_init(struct recorder *recorder, struct crew *crew,
                            const struct subject *subject);
void recorder_deinit(struct recorder *recorder);
// Serves the runtime for a moment. False once the recording is over.
bool recorder_serve(struct recorder *recorder);
void recorder_wake(void); // from a signal handler
// Asks the runtime to leave. The first reason given is the one reported.
void recorder_stop(struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2, 3);
void recorder_drop_image(struct recorder *recorder);
void recorder_attend(struct recorder *recorder); // to requests, interrupts and the terminal
static inline bool recorder_will_return(const struct recorder *recorder) // for another interval
{
    return recorder->intervals && !recorder->end;
}
bool recorder_process_ended(const struct recorder *recorder);
bool recorder_process_ends_soon(const struct recorder *recorder); // waits a moment to see
void recorder_conclude(struct recorder *recorder); // finishes the trace, and says how it went
void recorder_discard(struct recorder *recorder);  // the files of one that has not begun

// logbook.c
#define LOG_SUFFIX ".log"
void logbook_open(struct recorder *recorder);
void logbook_discard(struct recorder *recorder);
void logbook_show_status(struct recorder *recorder); // if it is time
void recorder_note(const struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2, 3);
// Goes to the user as well as to the log.
void recorder_warn(const struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2, 3);

// marks.c
void marks_tend(struct recorder *recorder);

// attach.c
struct error *attach_check(pid_t pid); // without stopping it
// Captures the threads of a process that runs natively, and checks their filters. On failure, they
// have all been let go.
struct error *attach_hold(struct recorder *recorder);
struct error *attach_start(struct recorder *recorder);
struct error *attach_start_held(struct recorder *recorder); // whose threads `hold` has captured

// detach.c
// Call it often. Asks the runtime to leave if the recording is to end, and helps it in or out of a
// process that is stopped.
void detach_hasten(struct recorder *recorder);
void detach_kick(struct recorder *recorder); // makes a thread look at the control block
void detach_serve(struct recorder *recorder, bool may_help); // answers REQUEST_ENDED
struct span image_thread_blocks(const struct image *image);

// inject.c
// Reads the seccomp filters of the stopped threads, and fails if they forbid a recording.
struct error *inject_check_filters(struct recorder *recorder, const struct tracee *threads,
                                   size_t count);
struct error *inject_find_room(struct mappings *mappings, uint64_t *address); // for the runtime
// Starts an image. The threads are captured, and are let go whatever happens.
struct error *inject_runtime(struct recorder *recorder, struct tracee *threads, size_t count);
// Lets the captured threads of `hold` go on natively; their filters have been checked. Those in a
// transfer that our stop has cut short, or with a socket's time-out, finish their calls in a
// runtime's code. Says whether any do.
bool inject_release(struct recorder *recorder);

// new_filter.c: answers REQUEST_FILTER.
bool new_filter_admit(struct recorder *recorder, uint64_t address);

// image.c
struct error *image_create(struct recorder *recorder, struct image **out);
void image_destroy(struct image *image);
DEFINE_SCOPED(image_destroy, struct image *)
// Tells the translator and the runtime what the process holds, before it enters the runtime.
void image_survey(struct recorder *recorder, struct image *image);
// Writes the memory as it is, while every thread waits.
void image_write(struct recorder *recorder, struct image *image);

// keyframe.c
bool keyframes_may_watch(const struct filters *filters); // pages, with the kernel's help
void keyframes_prepare(struct recorder *recorder, struct image *image, struct remote_calls *calls);
void keyframes_start(struct recorder *recorder, const struct image *image, uint64_t image_bytes);
uint64_t keyframe_write(struct recorder *recorder); // answers REQUEST_KEYFRAME

// exec.c: answers REQUEST_EXEC and follows the process into its next image, if there is one.
void follow_exec(struct recorder *recorder, pid_t inner_tid);

// facts.c
void facts_write(struct recorder *recorder, const char *format, ...) PRINTF_LIKE(2, 3);
void facts_write_start(struct recorder *recorder);
void facts_write_program(struct recorder *recorder);
void facts_write_features(struct recorder *recorder); // if they have grown
void facts_write_end(struct recorder *recorder);
char *describe_end(enum end_reason reason, uint64_t detail);
