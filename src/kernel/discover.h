// Makes up for a VMCOREINFO that an ARM64 kernel built without kexec never wrote, or that is lost.
#pragma once

#include "kernel/ram.h"

// Offers a text like the kernel's own for each kernel image in the memory. They are unproven.
void discover_vmcoreinfo(struct ram *ram, void (*offer)(const char *text, void *context),
                         void *context);
