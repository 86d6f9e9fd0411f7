// What a managed thread is blocked on: an object's monitor, a Lock, or another thread's end.
#pragma once

#include "dotnet/clr_threads.h"

// False if it is none of these, or cannot be told. The owner is given as `owner_id`, inside the
// process's PID namespace. Of a running process, each call reads the owner anew.
bool clr_find_wait(struct clr *clr, const struct thread *thread, struct wait *out);
