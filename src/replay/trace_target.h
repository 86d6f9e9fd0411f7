// A position in a recording as a target: TRACE@POSITION, or the end of a bare TRACE.
#pragma once

#include "replay/timeline.h"
#include "target/target.h"

// NULL unless the target can move in time.
struct timeline *target_timeline(struct target *target);

// Makes the target show where its timeline now stands; memory does so at once. Threads are void
// afterwards, and so are modules and symbols if *modules_changed.
struct error *trace_target_refresh(struct target *target, bool *modules_changed);

// A second view of the same timeline, with its own threads and modules. It must not outlive the
// first, and is refreshed by itself.
struct error *trace_target_view(struct timeline *timeline, struct target **out);
// A target that has nothing but this module, for its symbols, wherever the timeline stands.
struct target *trace_module_target(struct timeline *timeline, const struct history_module *module);

// The running thread's index among the target's.
size_t trace_target_running(const struct target *target);
void registers_from_cpu(const struct cpu_state *cpu, struct registers *out);
