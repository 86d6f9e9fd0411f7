// What this kernel lets us trace. Each answer comes from loading an empty BPF program; nothing is
// attached. The errors say what is missing and the remedy.
#pragma once

#include "base/error.h"

enum hook_kind {
    HOOK_CONTENTION, // the tracepoints contention_begin and contention_end
    HOOK_SYSCALLS,   // the tracepoints sys_enter and sys_exit
    HOOK_FUNCTIONS,  // fentry and fexit on the lock functions
};

// Call this first. It checks what every hook needs, privilege and BTF, and gives the kernel's
// types, which the caller releases with btf__free. It also silences libbpf, unless
// HINDCAST_BPF_LOG is set.
struct btf;
struct error *hooks_begin(struct btf **types);

struct error *hooks_probe(const struct btf *types, enum hook_kind kind);

// How often the kernel skipped a program because it was running already.
uint64_t hooks_recursion_misses(int program_fd);
