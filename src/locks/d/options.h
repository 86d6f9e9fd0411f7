// What `#pragma D option` and -x set.
#pragma once

#include "base/error.h"

struct d_options {
    bool quiet, default_arguments, unused_arguments, unmatched_probes;
    bool sort_by_key, sort_reversed;
    bool tracepoints_only; // hook no kernel function
    uint64_t sort_position, sort_key_position;
    uint64_t string_size, aggregation_size, variable_size, buffer_size;
    uint64_t stack_frames, user_stack_frames, stack_indent;
    uint64_t switch_ns, aggregate_ns;
};

enum {
    D_MAX_FRAMES = 100
};

extern const struct d_options d_default_options;

// `setting` is "name" or "name=value".
struct error *d_options_set(struct d_options *options, const char *setting);

// "10ms", "1s", "5min", "50hz". A bare number is in hertz.
bool d_parse_interval(const char *text, uint64_t *ns);
