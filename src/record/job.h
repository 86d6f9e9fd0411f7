// The shell sees only us, so we hand signals on to a launched program, and stop when it does.
#pragma once

#include "record/recorder.h"

void job_catch_signals(void);
void job_tend(const struct recorder *recorder); // after each wait; a signal cuts waits short
