// The kernel's log, and what it says of a panic. VMCOREINFO alone is enough to read it.
#pragma once

#include "kernel/dump.h"
#include "kernel/kernel.h"

// Returns the CPU that the log blames for the panic or the last fault, or TASK_UNKNOWN.
int64_t log_load(struct kernel *kernel, struct kernel_dump *dump);
