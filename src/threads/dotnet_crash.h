// Why .NET ended a program: an unhandled exception, a stack overflow or FailFast.
#pragma once

#include "base/buffer.h"
#include "threads/triage.h"

// The first frame outside .NET's own libraries; 0 if there is none.
size_t dotnet_own_frame(const struct stack *stack);

// If it did, appends the whole summary and fills in the triage's `runtime_gave_up` and `unhandled`.
bool dotnet_explain_crash(struct triage *triage, const struct triaged_thread *thread,
                          struct buffer *text);
