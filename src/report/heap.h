// The reports of `hindcast heap` and `heap diff`. JSON has every row; text has `rows` of them.
#pragma once

#include "heap/diff.h"
#include "report/json.h"
#include "report/text.h"

void census_text(struct text *text, const struct census *census, size_t rows, bool by_generation);
void census_json(struct json *json, const struct census *census);
void diff_text(struct text *text, const struct diff *diff, size_t rows);
void diff_json(struct json *json, const struct diff *diff);

void path_text(struct text *text, const struct path *path);
void path_json(struct json *json, const char *key, const struct path *path); // [] with no steps

// "1.5 MB" or "1,200"; with `sign`, "+1.5 MB".
struct quantity heap_amount(double value, bool in_bytes, bool sign);
