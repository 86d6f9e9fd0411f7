// The chain that leads back from a bad value, and the course of a hang.
#pragma once

#include "origin/origin.h"
#include "report/json.h"
#include "report/text.h"

void origin_text(struct text *text, const struct origin *origin, bool all);
void origin_json(struct json *json, const struct origin *origin);
