// Searches from the timeline's position that report the nearest match, and do not move.
#pragma once

#include "replay/timeline.h"

// A general register or part of one, or the low 8 bytes of an XMM register.
struct register_part {
    bool is_vector;
    unsigned number; // enum gpr, or the XMM register's
    unsigned shift, bits;
};

bool register_part_parse(const char *name, size_t length, struct register_part *out);

struct register_change {
    bool found;
    struct position position; // after the instruction going forwards, before it going backwards
    uint64_t value, old_value;
};

// The nearest change of the thread's register, or the nearest to `*wanted`. Steps all the way.
struct error *nearest_register_change(struct timeline *timeline, int64_t thread_id,
                                      struct register_part part, const uint64_t *wanted,
                                      bool backwards, struct register_change *out);

// The thread's nearest instruction in one of the modules that a wildcard pattern names, once it
// is out of them; with no patterns, the nearest outside the module that it is in.
struct error *nearest_module_access(struct timeline *timeline, int64_t thread_id,
                                    const string_vec *patterns, bool backwards,
                                    struct whole_hit *out);

// By its file name, with or without its extension and version.
bool history_module_matches(const struct history_module *module, const char *pattern);
const struct history_module *history_module_at(const struct trace_history *history,
                                               uint64_t address, uint64_t sequence);
