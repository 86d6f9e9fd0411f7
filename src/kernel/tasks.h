// The kernel's tasks and CPUs.
#pragma once

#include "kernel/dump.h"
#include "kernel/kernel.h"

// Adds every task that can be reached, without its stack, and learns the CPUs and the stack size.
void tasks_load(struct kernel *kernel, struct kernel_dump *dump);

// Of a per-CPU variable; 0 if there is no such variable or CPU.
uint64_t tasks_per_cpu(struct kernel *kernel, const char *name, int64_t cpu);
