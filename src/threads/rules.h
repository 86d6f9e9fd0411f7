// Reads a thread's stack by the rule files: the built-in ones in rules/ and the user's own.
// docs/rules.md describes their format.
#pragma once

#include "base/error.h"
#include "target/target.h"

// What the top of a stack is doing.
enum reading_top {
    READING_NO_WAIT, // it runs, or nothing shows that it waits
    READING_WAIT,    // for an event, a condition, input or time
    READING_LOCK,    // for a lock or for another thread's end
};

enum reading_mark {
    MARK_FINALIZER = 1 << 0,       // is the finalizer thread, idle or not
    MARK_WAITS_FOR_GC = 1 << 1,    // waits for a collection or safepoint to finish
    MARK_SUSPENDS_FOR_GC = 1 << 2, // is stopping the other threads for one
    MARK_WAITS_FOR_TASK = 1 << 3,  // blocks on a task or future
    MARK_WAITS_FOR_FINALIZER = 1 << 4,
    MARK_RUNS_GC = 1 << 5, // is carrying out a collection
    // Waits for a lock that the runtime hands round all the time, such as Python's GIL.
    MARK_WAITS_FOR_RUNTIME_LOCK = 1 << 6,
};

// The strings belong to the rules. Equal roles are equal pointers.
struct reading {
    const char *role; // the thread is idle in this role; else NULL
    const char *pool; // the role of the worker pool that it belongs to, idle or busy; or NULL
    enum reading_top top;
    unsigned marks;
    // The first frame that is not the waiting code of the OS or runtime; the count if all are.
    size_t first_frame;
};

struct rules;

struct rules *rules_create(void); // with the built-in rules; never NULL
void rules_destroy(struct rules *rules);
DEFINE_SCOPED(rules_destroy, struct rules *)

// An error names the file and line, and leaves the rules as they were.
struct error *rules_add_file(struct rules *rules, const char *path);
struct error *rules_add_text(struct rules *rules, const char *origin, const char *text);

// `stack` is the thread's, ready or unwound. Of the thread, the name, state, system call and
// stated wait count; of the target, the CPU and OS. Each distinct frame name is matched against
// the rules only once, so it is cheap to call this for every thread.
struct reading rules_read(struct rules *rules, const struct target *target,
                          const struct thread *thread, const struct stack *stack);
