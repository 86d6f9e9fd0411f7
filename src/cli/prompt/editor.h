// Line editing at a terminal, with a history that outlasts the session.
#pragma once

#include "cli/prompt/session.h"

struct editor;

// Reads from standard input and writes to `screen`. NULL if the terminal cannot be set up.
struct editor *editor_create(struct session *session, FILE *screen);
void editor_destroy(struct editor *editor);
DEFINE_SCOPED(editor_destroy, struct editor *)

// The next line, which lasts until the next call; NULL at the end of input.
// Ctrl-C discards what was typed and asks again.
const char *editor_read(struct editor *editor);
