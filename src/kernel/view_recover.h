// The stack of a running task from a pasted view of its words, with no code to check against.
#pragma once

#include "format/trace32.h"
#include "kernel/dump.h"

// `words` are of one stack, by address. Sets the task's chains, if there are any, and its raw
// words. Returns the best stack; without frame records, that is every return address in view.
struct stack view_recover(const struct trace32_word *words, size_t count, bool was_running,
                          struct arena *arena, struct kernel_task *task);
