// Gives each task its stack: from its saved context, its CPU's registers, or by recovery.
#pragma once

#include "kernel/dump.h"
#include "kernel/kernel.h"
#include "target/open.h"

// `crashed_cpu` is TASK_UNKNOWN unless the kernel crashed. Sets the target's crashed thread.
void stacks_load(struct kernel *kernel, struct kernel_dump *dump,
                 const struct kernel_options *options, int64_t crashed_cpu);
