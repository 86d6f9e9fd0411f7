// The top of a page: what a report concludes, as markup that needs no script.
#pragma once

#include "base/buffer.h"

struct html_verdict {
    struct buffer title, body;
};

// Tells the kind of report by its members.
void html_verdict_compose(const char *json, struct html_verdict *out);
void html_verdict_deinit(struct html_verdict *verdict);
