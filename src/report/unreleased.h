// What `hindcast leak` says of a recording.
#pragma once

#include "query/unreleased.h"
#include "report/json.h"
#include "report/text.h"

// `trace` is its path, for the commands that the report suggests.
void unreleased_text(struct text *out, const struct unreleased *unreleased, const char *trace);
void unreleased_json(struct json *json, const struct unreleased *unreleased);
