// Starts the puppet. A trace is someone else's code, so it gets no files, no network, no view of
// other processes and nothing of our own memory.
#pragma once

#include <sys/types.h>

#include "translate/home.h"

// The puppet ends when the calling thread does.
struct error *sandbox_start(struct home *home, int files_fd, bool may_copy, pid_t *out);
// Says why a puppet with this wait status has gone.
struct error *sandbox_failure(int status);
