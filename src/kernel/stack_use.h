// How deep each task's stack has ever been, and whether the marker at its end is intact.
#pragma once

#include "kernel/dump.h"
#include "kernel/kernel.h"

void stack_use_measure(struct kernel *kernel, struct kernel_dump *dump);
