// What other tools call the counters.
#pragma once

#include "format/counters.h"

enum counter_form {
    COUNTER_AS_IS,
    COUNTER_PER_SECOND,    // the rate of a total
    COUNTER_PART,          // one of several that add up to the counter
    COUNTER_OWN_GEN,       // collections of that generation and no higher
    COUNTER_FRAGMENT_BYTES // a part too, and in bytes
};

struct counter_meaning {
    const char *pattern;
    enum counter counter;
    double scale;
    enum counter_form form;
};

// These give NULL for a counter that is of no use here.
const struct counter_meaning *counter_of_dotnet_counters(const char *name);
const struct counter_meaning *counter_of_perfmon(const char *path); // "\\HOST\Process(a)\Name"
