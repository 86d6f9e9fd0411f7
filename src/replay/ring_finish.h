// Makes one trace of a ring's folder, within the ring's limit.
#pragma once

#include "base/error.h"

// Replaces the unfinished trace, and removes the folder. No recorder may be writing any more.
struct error *ring_finish(const char *path);
// Writes what a recording holds by now, ring or not, to an empty file.
struct error *trace_save(const char *path, int fd, const char *saved_path);
