// What evidence from Windows knows beyond threads, modules and memory.
#pragma once

#include "target/target.h"

enum handle_kind {
    HANDLE_THREAD,
    HANDLE_MUTEX,
    HANDLE_OTHER,
};

struct handle {
    uint64_t value;
    enum handle_kind kind;
    const char *type; // as Windows calls it: "Mutant"
    const char *name; // or NULL
    bool has_details; // the evidence says what follows
    // The thread itself, unless it has ended, or the mutex's owner; else zeroes.
    int64_t process_id, thread_id;
};

struct windows_process {
    bool has_handles;
    VEC(struct handle) handles; // by value
};

const struct handle *windows_find_handle(const struct windows_process *process, uint64_t value);

// Whether an interrupted thread seems to be in a system call.
bool windows_is_in_system_call(struct target *target, const struct registers *registers);
// Up to Windows 7, the stub of a 32-bit process on x64 has its own pc on top of the stack.
bool windows_is_in_old_wow64_call(struct target *target, const struct registers *registers);

// An exception in words, such as "EXCEPTION_ACCESS_VIOLATION, a write"; NULL for an unknown code.
// `parameters` has room for 15, and those that the exception lacks are zero.
const char *windows_exception_reason(struct arena *arena, uint32_t code, const uint64_t *parameters,
                                     size_t count);
