// The stack of an ARM64 task that was running, when there are no registers to start from.
#pragma once

#include "kernel/a64_code.h"
#include "kernel/dump.h"

// Sets the task's chains, if any are found, and what is known of user mode and interrupts.
// `words` are the task's raw stack, or NULL.
void a64_recover(struct a64_code *code, struct kernel_task *task, bool panicked,
                 struct stack_word *words, size_t word_count);
