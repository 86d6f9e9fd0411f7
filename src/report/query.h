// A query's result as a tree, a grid or JSON. Sequences are computed as they are written, so these
// can fail part of the way.
#pragma once

#include "query/query.h"
#include "report/json.h"
#include "report/text.h"

struct query_view {
    unsigned depth;      // of members and items below the result; text only
    uint64_t skip;       // this many of the result's items
    uint64_t limit;      // of the result's items
    unsigned cell_width; // of a grid; 0 for the default
    bool grid, methods;
};

// `title` is the expression.
struct error *query_text(struct text *out, struct query *query, const char *title,
                         const struct query_result *result, const struct query_view *view);
struct error *query_grid(struct text *out, struct query *query, const struct query_result *result,
                         const struct query_view *view);
// Writes `result`, and `truncated` if the limit cut it short. What it writes is always well formed.
struct error *query_json(struct json *json, struct query *query, const struct query_result *result,
                         const struct query_view *view);

// Says how to see the items after the first `shown`.
void query_text_more(struct text *out, int indent, uint64_t shown);
