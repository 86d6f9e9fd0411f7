// What the Tab key offers: commands where one begins, and else modules, symbols and registers.
#pragma once

#include "cli/prompt/session.h"

struct completion {
    const char *typed;  // the word before the cursor
    string_vec choices; // sorted; each begins with that word, in some case
    bool truncated;     // there were too many to collect
    struct arena arena;
};

// `line` is the text before the cursor. `out` starts zeroed.
void completion_find(struct session *session, const char *line, struct completion *out);
void completion_deinit(struct completion *completion);

// How many bytes at the start all choices share.
size_t completion_shared_length(const struct completion *completion);
