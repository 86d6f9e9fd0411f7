// One stop cannot tell a stuck thread from one that was caught waiting for a microsecond, or a
// spin from work. So the suspects of a live process are watched for a moment after it has resumed.
#pragma once

#include "threads/waits.h"

// Sets each thread's `watch`, and corrects the owners and classes that it disproves. Without
// `options`, or for evidence that does not run, it goes by the CPU samples that the target has.
// True if a class changed.
bool watch_threads(struct wait_finder *finder, const struct symbol_options *options);
