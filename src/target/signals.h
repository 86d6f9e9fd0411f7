// Linux's signals in words. The numbers are those of x86-64 and AArch64.
#pragma once

#include "target/target.h"

bool signal_dumps_core(int signal); // by default

// Fills in the crash from a siginfo's signal, code and address. For a signal that was sent,
// the low half of `address` is the sender.
void target_set_crash(struct target *target, size_t thread, int signal, int code, uint64_t address);
// For evidence that gives only the signal.
void target_set_crash_signal(struct target *target, size_t thread, int signal);
