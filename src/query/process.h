// The debugger's own objects: the session, the process, its threads, frames and modules.
#pragma once

#include "query/value.h"

extern const struct value_class session_class, process_class, thread_class, frame_class;
extern const char *const process_root_names[]; // "@$curprocess"...; ends with NULL

struct value *process_root(struct query *query, const char *name); // NULL without an error if none
struct value *process_debugger(struct query *query);               // WinDbg's root, `Debugger`

// The thread, and the frame, that a value of those classes stands for, at the current position.
bool process_scope_of(struct query *query, const struct value *value, struct scope *out);

enum variable_choice {
    LOCALS = 1,
    PARAMETERS = 2,
    LOCALS_AND_PARAMETERS = 3,
};

struct value *process_variables(struct query *query, struct scope scope,
                                enum variable_choice choice); // a record
// "module!function+0x1c"
void process_name_frame(const struct frame *frame, struct buffer *out);
