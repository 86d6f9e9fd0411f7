// When each thread of a recording lived and ran, and its signals and module changes.
#pragma once

#include "replay/history.h"
#include "report/json.h"

void timeline_json(struct json *json, const struct trace_history *history); // adds "timeline"
