#pragma once

#include "cli/command.h"

// Does `stop WHICH --wait WAIT`, and returns its exit status. `wait` may be NULL.
int stop_recordings(const struct command *command, const char *which, const char *wait);
// Only waits for all recordings to end, as TTD.exe's -wait does by itself.
int await_recordings(const struct command *command, const char *wait);
