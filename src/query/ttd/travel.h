// Looking at a recording elsewhere than where it stands: the modules of any time, and the memory
// and stacks at any position.
#pragma once

#include "replay/trace_target.h"
#include "symbols/variables.h"

// A target with what is needed to read it.
struct outlook {
    struct target *target;
    struct symbols *symbols;
    struct unwinder *unwinder; // of a visit only
    struct variables *variables;
};

struct travel {
    struct timeline *timeline;
    const struct trace_history *history;
    struct symbol_options options;
    struct outlook *modules; // one for each of the history's; opened on first need
    struct outlook visit;
    struct map functions; // {module, address} -> struct traced_function
    struct string_map strings;
    struct arena arena;
};

struct travel *travel_create(struct timeline *timeline, const struct symbol_options *options);
void travel_destroy(struct travel *travel);

const char *travel_intern(struct travel *travel, const char *text); // passes NULL through
struct outlook *travel_module(struct travel *travel, const struct history_module *module);

// When the scope ends, the timeline is where it was. It goes there only once it is next read, so
// a run of excursions in order of time costs one replay.
struct excursion {
    struct timeline *timeline;
    struct position home;
};

void excursion_end(struct excursion *excursion);
#define EXCURSION(travel)                                                                          \
    DEFER(excursion_end)                                                                           \
    struct excursion excursion_ = {(travel)->timeline, (travel)->timeline->position}

// Within an excursion: makes `travel->visit` show that position.
struct error *travel_visit(struct travel *travel, struct position position);
struct scope travel_running_scope(const struct travel *travel); // of the visit

struct error *travel_read(struct travel *travel, struct position position, uint64_t address,
                          void *out, size_t size, size_t *done);

typedef VEC(struct frame) frame_list;

// Appends the running thread's frames there. Their strings last as long as the travel.
struct error *travel_stack(struct travel *travel, struct position position, frame_list *out);
