// Which types pile up in a history, and who holds them.
#pragma once

#include "heap/history.h"
#include "heap/path.h"
#include "heap/trend.h"

enum type_origin {
    ORIGIN_FRAMEWORK,
    ORIGIN_GENERATED, // made by the compiler for the application's code: a closure, say
    ORIGIN_APPLICATION,
};

// A usual way to leak.
struct pattern {
    const char *name; // in JSON
    const char *title, *cause, *remedy;
    bool is_thread; // the objects only show that threads pile up
};

struct suspect {
    struct known_type type;
    enum type_origin origin;
    enum trend_shape shape;
    uint64_t count; // alive in the last sample
    int64_t count_growth;
    int64_t bytes_growth;          // with all that they hold, where references are known
    struct path path;              // to one of the newest; no steps where references are unknown
    size_t first_growing;          // the step at which the path enters what grows
    const struct path_step *owner; // the last before that of the application's own; or NULL
    string_vec companions;         // types that multiply at about the same rate, or faster
    const struct pattern *pattern; // NULL if none fits
};

// What must be known of a runtime and its libraries to place the blame.
struct dialect {
    enum type_origin (*origin)(const struct known_type *type);
    const struct pattern *(*pattern)(const struct suspect *suspect);
};

extern const struct dialect dotnet_dialect;

typedef VEC(struct suspect) suspect_vec;

// Those whose growth has the given shape, the worst first. Strings are the history's or `arena`'s.
void suspects_find(const struct history *history, const struct dialect *dialect,
                   enum trend_shape shape, struct arena *arena, suspect_vec *out);
// A collection that holds much of the heap, and keeps its size while its members are replaced.
bool suspects_find_bounded(const struct history *history, const struct dialect *dialect,
                           struct arena *arena, suspect_vec *out);
void suspects_deinit(suspect_vec *suspects);
