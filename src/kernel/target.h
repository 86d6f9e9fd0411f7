// A kernel's dump as a target. Its openers register themselves.
#pragma once

#include "kernel/kernel.h"

struct kernel *kernel_of(struct target *target); // NULL for any other target
