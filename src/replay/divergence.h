// Puts a replay's departure from its trace into words.
#pragma once

#include "replay/engine.h"

struct error *divergence_error(const struct engine *engine, const uint64_t *report);
