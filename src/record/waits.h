// Keeping the time-out of a call that we interrupt from outside.
#pragma once

#include "base/map.h"
#include "record/tracee.h"

// When a sleeping thread last ran, on our monotonic clock; 0 if the kernel does not tell.
// It is never too early. `clocks` caches what is found out about each processor.
uint64_t wait_find_start(int dir, pid_t tid, struct map *clocks);

// The call that restart_syscall is continuing, for a thread whose pc is just past it.
long wait_identify_restarted(const struct tracee *tracee);

// Changes the time-out in `regs`, which are the call's arguments, to what is left of it.
// It stays whole if the program would notice the changed register.
void wait_shorten(const struct tracee *tracee, struct user_regs_struct *regs);
