// A socket's time-out is not in the call, so it starts over when the call is made again. The
// runtime spends the rest of it in poll instead, also after it has let the thread go.
#pragma once

#include "record/recorder.h"

// Puts a captured thread that is in such a poll back before the program's own call.
void socket_wait_take_back(struct tracee *thread);
// Whether a captured thread should be let go through a runtime, for its time-out's sake.
bool socket_wait_needs_runtime(struct recorder *recorder, struct tracee *thread);
