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

// Whose collection holds a suspect.
enum keeper {
    KEEPER_OTHER,
    KEEPER_APPLICATION, // nothing but collections lie between one of its fields and the objects
    KEEPER_POOL,        // one of the framework's, which grows only to the peak of its use
    KEEPER_WEAK,        // a list of weak references, which cannot be pruned before a collection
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
    uint64_t members;              // of `count`, those that are held as the path shows
    bool holder_grew;              // the object just above `first_growing` did
    bool is_slight;                // few bytes, which count only because none was ever let go
    bool is_full;                  // see site_is_full()
    const char *bound; // what will soon end the growth: "a limit of 500 (_capacity)"; or NULL
};

// What must be known of a runtime and its libraries to place the blame.
struct dialect {
    enum type_origin (*origin)(const struct known_type *type);
    bool (*is_link)(const struct known_type *type); // an array, a delegate, or part of a collection
    const struct pattern *(*pattern)(const struct suspect *suspect);
    // These are asked only of a suspect with a path.
    enum keeper (*keeper)(const struct suspect *suspect);
    const char *(*bound)(const struct suspect *suspect, const struct graph *graph,
                         struct arena *arena);
};

extern const struct dialect dotnet_dialect;

typedef VEC(struct suspect) suspect_vec;

// Those whose growth has the given shape, the worst first; ones with a bound only if all have.
// Strings are the history's or `arena`'s.
void suspects_find(const struct history *history, const struct dialect *dialect,
                   enum trend_shape shape, struct arena *arena, suspect_vec *out);
// A collection that holds much of the heap, and keeps its size while its members are replaced.
bool suspects_find_bounded(const struct history *history, const struct dialect *dialect,
                           struct arena *arena, suspect_vec *out);
void suspects_deinit(suspect_vec *suspects);

// The last steps of suspects_find(), in suspects_rank.c. The first drops those whose holder excuses
// them and finds the bounds of the rest. The second keeps the worst, and gives each its pattern.
void suspects_excuse(const struct history *history, const struct dialect *dialect,
                     struct arena *arena, suspect_vec *suspects);
void suspects_rank(const struct dialect *dialect, suspect_vec *suspects);
