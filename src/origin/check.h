// The value that failed a test, where a program ends by reporting that.
#pragma once

#include "origin/sleuth.h"

// The sleuth stands before the call that reports it. Of a bound's test, the larger side is
// followed.
struct error *explain_check(struct sleuth *sleuth, const char *reporter, bool is_bound);
// For a thread that aborts because the C++ library refused an argument, and nothing caught that.
// The sleuth stays where it is unless that is so.
struct error *explain_library_throw(struct sleuth *sleuth, bool *is_so);
