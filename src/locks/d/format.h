// The format strings of printf() and printa().
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum {
    D_UNSTATED = -1,
    D_FROM_ARGUMENT = -2, // `*`
    D_MAX_WIDTH = 4096,
};

// Plain text, then a conversion unless `letter` is 0.
struct d_conversion {
    const char *text;
    char letter;
    char flags[8];
    int width, precision;
    uint32_t size;     // from h, l and their like; else 0
    bool is_aggregate; // %@d
};

struct d_format {
    struct d_conversion *items;
    size_t count;
};

struct error *d_format_parse(struct arena *arena, const char *text, struct d_format *out);
