// Recording system calls. Most need only a line in call_table.c that says what they write.
#pragma once

#include "runtime/record/runtime.h"

#pragma GCC visibility push(hidden)

enum blocking {
    UNKNOWN_CALL,
    QUICK,     // keeps the token
    MAY_BLOCK, // lends it
    WAITS,     // gives it up
    REFUSED,   // answered with ENOSYS, which programs must expect of an older kernel
};

enum output_kind {
    OUT_NONE,
    OUT_FIXED,   // `size` bytes, on success
    OUT_RESULT,  // as many items of `size` as the result says, of at most args[count]
    OUT_UPDATED, // `size` bytes that the kernel may read and may write, whatever the result
    OUT_ARRAY,   // the same, for args[count] items
    OUT_BITS,    // the same, for args[count] bits in whole words
    OUT_LENGTH,  // as many bytes as the int at args[count] says, before and after
    OUT_VECTOR,  // the result's bytes, over args[count] iovecs
    OUT_MESSAGE,
    OUT_MESSAGES, // as many as the result says, of at most args[count]
};

struct output_rule {
    uint8_t kind, arg, count;
    uint32_t size;
};

enum {
    MAX_OUTPUTS = 4
};

struct call_rule {
    enum blocking blocking;
    struct output_rule outputs[MAX_OUTPUTS];
};

// clang-format off
#define FIXED(arg, size) {OUT_FIXED, arg, 0, size}
#define RESULT(arg, count, size) {OUT_RESULT, arg, count, size}
#define BYTES(arg, count) RESULT(arg, count, 1)
#define UPDATED(arg, size) {OUT_UPDATED, arg, 0, size}
#define ARRAY(arg, count, size) {OUT_ARRAY, arg, count, size}
#define BITS(arg, count) {OUT_BITS, arg, count, 0}
#define LENGTH_AT(arg, count) {OUT_LENGTH, arg, count, 0}, UPDATED(count, 4)
#define VECTOR(arg, count) {OUT_VECTOR, arg, count, 0}
#define RULE(...) ((struct call_rule){.blocking = __VA_ARGS__, })
// clang-format on

// call_table.c, call_variants.c
struct call_rule rule_of_number(long number);
struct call_rule rule_of_call(const struct call *call); // also by its command, where it has one

// outputs.c
struct output_plan {
    struct planned_output {
        struct output_rule rule;
        uint64_t address, capacity, count;
        void *copy;   // what the kernel gets instead, or NULL
        void *before; // the copy's content before the call, if the kernel may leave some of it
    } outputs[MAX_OUTPUTS];
};
// Points the call at copies where the kernel must not write to the program's memory by itself.
// Returns 0, or the error that the call must fail with.
long outputs_plan(struct thread *t, struct call *call, const struct call_rule *rule, bool copy_all,
                  struct output_plan *plan);
void outputs_finish(const struct output_plan *plan, long result); // after the stop is logged

// inputs.c: points the call past the cover of volatile memory. It may take scratch memory.
void inputs_reach(struct thread *t, struct call *call);

// calls.c
// Logs the result and moves the thread past the instruction. Effects follow it.
void call_finish(struct thread *t, const struct call *call, long result);
long call_execute(struct thread *t, const struct call *call, enum blocking blocking);
// All of the above by the rule. Returns the result, or INTERRUPTED with nothing logged.
long call_record(struct thread *t, const struct call *call, struct call_rule rule);
void call_refuse(struct thread *t, const struct call *call); // ends the recording before it

// Each returns false for a call that is not its business.
bool record_memory_call(struct thread *t, struct call *call);
bool record_range_call(struct thread *t, struct call *call);
bool record_signal_call(struct thread *t, struct call *call);
bool record_process_call(struct thread *t, struct call *call);
bool record_stream_call(struct thread *t, struct call *call);
bool record_descriptor_call(struct thread *t, struct call *call);
bool record_debugging_call(struct thread *t, struct call *call);
void record_futex(struct thread *t, struct call *call);
void robust_futexes_abandon(struct thread *t);
void streams_forget_writer(const struct thread *t);
void thread_born(struct thread *t);

// calls_descriptor.c
unsigned stream_of(const struct thread *t, uint64_t fd); // 1, 2, or 0 for any other
extern int own_memory_fd; // where the program has /proc/self/mem open for writing, or 0
extern struct naming {
    int fd, tid; // the last descriptor opened on a thread's name; the id is 0 for none
} naming;

// calls_memory.c
bool prepare_change(struct thread *t, uint64_t start, uint64_t size); // false if the recording ends
// Logs a mapping as volatile, and makes it so.
void cover(struct thread *t, uint64_t start, uint64_t size, unsigned flags, uint64_t file,
           uint64_t offset);

// quiet_files.c: privately mapped files that count as fixed until they show otherwise. These
// come after a stop.
extern size_t quiet_file_count;
void quiet_file_add(int fd, uint64_t start, uint64_t size);
void quiet_files_unmapped(uint64_t start, uint64_t size);
void quiet_file_opened(struct thread *t, int fd);   // for writing
void quiet_files_check(struct thread *t, bool all); // whether others have changed them

#pragma GCC visibility pop
