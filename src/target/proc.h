// Reading /proc. `dir` is a process's folder from proc_open. A `tid` of 0 means the process's own
// file, any other that thread's. False means that the task is gone or the file unreadable.
#pragma once

#include "base/buffer.h"
#include "target/target.h"

// The descriptor stays with that process even if its id is used again. -1 and errno on failure.
int proc_open(int64_t pid);
int proc_open_file(int dir, int64_t tid, const char *name, int flags);
int proc_open_to_read(int64_t pid, const char *name); // one file, without the folder
// Replaces the content of `out`.
bool proc_read(int dir, int64_t tid, const char *name, struct buffer *out);

struct proc_stat {
    char name[64];
    char state; // R, S, D, T, t, Z...
    bool is_kernel_thread;
    bool is_kernel_worker; // a thread of the process that runs none of its code: io_uring, vhost
    bool has_reaped;       // a child of its own has ended and been waited for
    uint64_t cpu_ns;       // in whole clock ticks
};
bool proc_read_stat(int dir, int64_t tid, struct proc_stat *out);
enum thread_state proc_thread_state(char letter);
char proc_state_letter(enum thread_state state); // 0 if unknown

struct proc_status {
    int64_t pid;      // of the process that the task belongs to
    int64_t tracer;   // or 0
    int64_t inner_id; // the task's id in its own PID namespace; 0 if that is ours
    uint64_t uid;     // effective
    uint64_t capabilities;
    uint64_t threads;
    uint64_t private_bytes; // anonymous memory, resident or swapped
    bool is_zombie;
};
bool proc_read_status(int dir, int64_t tid, struct proc_status *out);

struct proc_schedule {
    uint64_t cpu_ns;
    uint64_t runs; // how often it was given a processor
};
bool proc_read_schedule(int dir, int64_t tid, struct proc_schedule *out);

// Where a thread sleeps. Needs the right to trace it, but does not disturb it.
struct proc_syscall {
    bool running; // and so nothing else is known
    struct system_call call;
    uint64_t sp, pc;
};
bool proc_read_syscall(int dir, int64_t tid, struct proc_syscall *out);
bool proc_sleeps_in(int dir, int64_t tid, const char *function); // of the kernel

bool proc_list_threads(int dir, u64_vec *out); // replaces the content; oldest first

// Parses a line of maps or a heading of smaps. The path points into `line`.
bool proc_parse_region(const char *line, struct region *out);
// Replaces the target's regions.
bool proc_read_regions(int dir, int64_t tid, struct target *target);

// The arguments, joined by spaces; NULL if there are none.
const char *proc_read_command(int dir, int64_t tid, struct arena *arena);
