// What the prompt's time travel commands share.
#pragma once

#include "cli/prompt/session.h"
#include "replay/trace_target.h"

// Fails, with the way to get one, unless the target is a recording.
struct error *travel_timeline(struct session *session, struct timeline **out);

// After a move: updates the session, and makes that thread the current one. With 0, or if it does
// not exist there, the one that runs.
struct error *travel_settle(struct session *session, int64_t thread_id);
// Shows the position and the current thread's source line.
void travel_show(struct session *session);

// A line that says what an access did.
void travel_show_access(struct session *session, const struct hit *hit);
// A line about the index.
void travel_show_index(struct text *text, const struct timeline *timeline);
