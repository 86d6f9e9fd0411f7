// The prompt's expression language, for other commands.
#pragma once

#include "cli/prompt/session.h"
#include "report/query.h"

// It keeps the @$names, and sees the session's current thread and frame.
struct query *dx_query(struct session *session);

// Reads dx's switches, such as -g and -r2, and moves past them.
struct error *dx_take_switches(struct session *session, const char **cursor,
                               struct query_view *view, bool *raw);
