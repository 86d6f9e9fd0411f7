// The report of `hindcast info`.
#pragma once

#include "replay/summary.h"
#include "report/json.h"
#include "report/text.h"

// Long lists are cut unless `all`.
void trace_info_text(struct text *text, const struct trace_summary *summary, bool all);
void trace_info_json(struct json *json, const struct trace_summary *summary);
