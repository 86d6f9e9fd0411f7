// Blocking calls that return a part of what was asked when we stop their thread.
#pragma once

#include "record/tracee.h"

// Of a captured thread. `dir` is its process's.
bool transfer_was_cut_short(const struct tracee *thread, int dir);
