// What this kernel lets us trace. Each answer comes from loading an empty BPF program; nothing is
// attached. The errors say what is missing and the remedy.
#pragma once

#include "base/error.h"

enum hook_kind {
    HOOK_CONTENTION, // the tracepoints contention_begin and contention_end
    HOOK_RELEASES,   // the tracepoint contended_release
    HOOK_SYSCALLS,   // the tracepoints sys_enter and sys_exit
    HOOK_FUNCTIONS,  // fentry and fexit on the lock functions
};

void hooks_quieten(void); // silences libbpf, unless HINDCAST_BPF_LOG is set

// Call this first. It does that, checks what every hook needs, privilege and BTF, and gives the
// kernel's types, which the caller releases with btf__free.
struct btf;
struct error *hooks_begin(struct btf **types);

struct error *hooks_probe(const struct btf *types, enum hook_kind kind);

// A disabled perf event for one system call's tracepoint, such as "sys_enter_futex"; or -1.
int hooks_open_syscall_event(const char *name);

// How many programs of this name are loaded, by anyone. It sees none without CAP_SYS_ADMIN.
size_t hooks_count_programs(const char *name);
// The programs that `hindcast dtrace` runs inside spinlock functions, and one of `hindcast locks`
// that runs whenever a spinlock is contended. Each would see the locks of the other's maps.
#define HOOKS_D_SPIN_PROGRAM "hindcast_d_spin"
#define HOOKS_CONTENTION_PROGRAM "hindcast_waits"

// How often the kernel skipped a program because it was running already.
uint64_t hooks_recursion_misses(int program_fd);
