// The lock report: as text, as JSON, and as folded stacks. docs/locks.md describes the fields.
#pragma once

#include "locks/contention.h"
#include "report/json.h"
#include "report/text.h"

// With `all`, every listed lock is shown with all its stacks and frames.
void locks_text(struct text *text, const struct contention *contention, bool all);

// Writes the report's members into the open object.
void locks_json(struct json *json, const struct contention *contention);

// A line for each waiter, or for each holder if the locks are ranked by hold time.
void locks_folded(struct text *text, const struct contention *contention);
