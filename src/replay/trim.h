// Shortens a trace from its start until it fits, and keeps only the memory that the rest touches.
#pragma once

#include "format/trace_output.h"

// Starts `out` afresh, as often as it needs to. `name` is for messages.
struct error *trace_trim(const struct trace *trace, const char *name, struct trace_output *out);
