// The frame records on a running task's stack form a tree: the live ones, and those that calls
// which have returned left behind. This picks the paths to show.
#pragma once

#include "kernel/dump.h"
#include "symbols/reader.h"

#define NO_RECORD SIZE_MAX

struct record {
    uint64_t address;
    uint64_t pc, sp;    // of the caller
    size_t parent;      // the caller's record, which comes earlier; or NO_RECORD
    double weight;      // how likely this is the innermost live record, on any scale
    const char *inside; // the function that wrote it, or NULL
};

typedef VEC(struct record) record_vec;

struct record_namer {
    void (*add_frames)(size_t record, frame_vec *frames, void *context);
    enum stack_end (*end)(size_t root, void *context);
    void *context;
};

// Sets the task's chains, and the roles of any `words`.
void chains_choose(const record_vec *records, const struct record_namer *namer, struct arena *arena,
                   struct kernel_task *task, struct stack_word *words, size_t word_count);

// By their names: functions of the scheduler, of an interrupt's entry, and that run softirqs.
bool function_schedules(const char *name);
bool function_takes_interrupt(const char *name);
bool function_runs_softirqs(const char *name);
