// The loaded modules, with the symbols that each keeps in memory.
#pragma once

#include "kernel/kernel.h"

// Adds to the target's modules, and to the kernel's symbols and texts.
void modules_load(struct kernel *kernel);
