// What the top of a Windows thread's stack says about its wait.
#pragma once

#include "threads/triage.h"

// Whether the evidence has the thread's registers, and they are inside ntdll.
bool windows_is_in_system_wait(const struct target *target, const struct triaged_thread *thread);
// The outermost of the ntdll frames on top of the stack that matches one of `patterns`, which end
// with NULL.
bool windows_find_frame(const struct stack *stack, const char *const *patterns, size_t *index);
// The same, for the functions that enter a critical section, if the thread is asleep in them.
bool windows_find_section_frame(const struct stack *stack, size_t *index);
size_t windows_count_ntdll_frames(const struct stack *stack); // from the innermost

struct call_arguments {
    uint64_t values[5];
    bool known;
    bool lacks_third; // a single wait's time-out, or whether a multiple wait is for all
};

// For a thread in a system wait. `name` is the call's, without its Nt or Zw.
bool windows_is_in_call(const struct stack *stack, const char *name);
struct call_arguments windows_call_arguments(struct triage *triage,
                                             const struct triaged_thread *thread);
