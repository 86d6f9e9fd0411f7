// Collections, pauses and allocations.
#pragma once

#include "dotnet/gc_log.h"
#include "report/text.h"

// `all` lists every collection, type, stack and frame instead of the largest few.
void gc_log_write_text(struct text *text, const struct gc_log *log, bool all);
// `saved` is the .nettrace that was written, or NULL.
void gc_log_write_json(FILE *stream, const struct gc_log *log, const char *saved);
