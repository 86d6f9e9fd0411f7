// Thread triage: what each thread is doing, who waits for whom, and what is wrong.
// The result is a plain structure. Its strings and frames belong to it, or to the target, unwinder
// and rules, which must all outlive it.
#pragma once

#include "threads/rules.h"
#include "unwind/unwind.h"

typedef VEC(size_t) index_vec;

enum thread_class {
    CLASS_UNKNOWN,
    CLASS_IDLE,    // a rule matched
    CLASS_BLOCKED, // on a lock or a thread
    CLASS_WAITING, // any other wait
    CLASS_RUNNING,
    CLASS_CRASHED,
    CLASS_COUNT,
};

// What a thread of a live process did while it was watched, after its stack had been taken.
enum progress {
    PROGRESS_UNKNOWN, // it was not watched
    PROGRESS_ASLEEP,  // it never woke from the same wait
    PROGRESS_MOVED,   // it ran and slept, or ended
    PROGRESS_WORKING, // it kept a processor busy, and read or wrote data
    PROGRESS_BUSY,    // it kept a processor busy, with no input or output
};

struct thread_watch {
    enum progress progress;
    uint64_t cpu_ns;
    // For a busy thread, from a second stack: the innermost frame that both have in common.
    bool has_loop_frame;
    size_t loop_frame;
    enum thread_loop loop;
};

// A wait, with what else the lock itself tells.
struct lock_wait {
    struct wait wait;
    unsigned readers; // that hold the lock, whose identity is not recorded
    bool shared;      // between processes, so an owner that is absent may well be alive
};

// Where following a thread's owners leads.
enum chain_end {
    CHAIN_FREE,     // to a thread that waits for no known thread
    CHAIN_IN_CYCLE, // back to itself
    CHAIN_BEHIND_CYCLE,
};

struct chain {
    enum chain_end end;
    size_t root; // the free thread, or one fixed member of the cycle
    // Of a free chain: its last thread that waits for a lock, and if there is a choice, for one
    // whose holder is known; or NO_THREAD.
    size_t last_lock;
};

struct triaged_thread {
    const struct thread *thread;
    struct stack stack;
    struct reading reading;
    enum thread_class class;
    struct lock_wait blocked;
    const char *awaits; // outside a live process, as words that follow "waits"; or NULL
    struct chain chain;
    struct thread_watch watch;
    size_t group; // index into the triage's groups
    bool owns_awaited_lock;
};

// Threads of one process and class with the same stack.
struct thread_group {
    index_vec threads;
};

struct idle_role {
    const char *role;
    size_t count;
};

// Findings are listed in this order: causes before their effects.
enum finding_rank {
    RANK_CRASH,
    RANK_DEADLOCK,
    RANK_ORPHAN,
    RANK_SPIN,
    RANK_STALL,
    RANK_CONVOY,
    RANK_EFFECT,
};

struct finding {
    const char *kind; // "deadlock"
    enum finding_rank rank;
    const char *summary;   // whole sentences
    index_vec threads;     // those that it is about
    index_vec behind;      // others that cannot go on because of it
    size_t site;           // of a crash: the frame beneath the code that reported it
    size_t order;          // of discovery, which settles ties
    const char *signature; // of one that is about no thread; else NULL
};

typedef VEC(struct finding) finding_vec;

struct managed_exception {
    const char *type, *message;            // the latter may be NULL
    struct stack stack;                    // from where it was first thrown
    const struct managed_exception *inner; // that it wraps, or NULL
};

struct triage {
    struct target *target;
    struct symbols *symbols;
    struct unwinder *unwinder;
    VEC(struct triaged_thread) threads; // in the target's order
    VEC(struct thread_group) groups;
    index_vec suspects;          // the groups that are not idle, most suspicious first
    VEC(struct idle_role) roles; // most threads first
    size_t class_counts[CLASS_COUNT];
    finding_vec findings;     // problems, the likeliest cause first
    finding_vec observations; // facts worth knowing that prove no problem
    bool runtime_gave_up;     // the crash is a managed runtime's own way of ending the program
    const struct managed_exception *unhandled; // which made it do so; or NULL
    uint64_t watched_ns; // how long threads were watched; 0 if the evidence is one moment
    struct arena arena;
};

struct triage_options {
    struct rules *rules;
    // If the target is a process that runs on, watch its suspect threads for a moment, to tell
    // stuck from slow. A busy thread is stopped again, and unwound with these options.
    const struct symbol_options *watch_with;
};

struct triage *triage_create(struct target *target, struct symbols *symbols,
                             struct unwinder *unwinder, const struct triage_options *options);
void triage_destroy(struct triage *triage);
DEFINE_SCOPED(triage_destroy, struct triage *)

const char *thread_class_name(enum thread_class class);
