// What ends a recording by itself: a line of output, or the program's size.
#pragma once

#include <regex.h>

#include "base/buffer.h"
#include "record/record.h"

struct recorder;

struct triggers {
    regex_t pattern;
    bool has_pattern;
    struct buffer lines[2]; // what each stream has written of its last line
    uint64_t checked_ns;
};

struct error *triggers_init(struct triggers *triggers, const struct record_options *options);
void triggers_deinit(struct triggers *triggers);

void triggers_see_output(struct recorder *recorder, uint64_t stream, uint64_t address,
                         uint64_t size);
void triggers_check(struct recorder *recorder); // cheap when called often
