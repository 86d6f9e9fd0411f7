// An engine that finds the quickest way to any position, and searches from there.
#pragma once

#include "replay/index.h"

// What the travellers of one trace have in common. The index stays as it is while a scan is open.
struct recording {
    struct trace *trace;
    struct trace_history history;
    struct file_store files;
    struct trace_index index;
    size_t open_scans;
};

struct traveller {
    struct recording *recording;
    struct engine *engine;
    bool leaves_checkpoints; // behind each goal, so that going back from there is quick
    bool is_rough;           // quicker, but its hits' positions have the wrong steps
    // Asked many times a second; true fails the call with cancelled_error(). May be NULL.
    bool (*cancelled)(void *context);
    void *context;
};

// The thread that calls this must also make every other call.
struct error *traveller_init(struct traveller *traveller, struct recording *recording);
void traveller_deinit(struct traveller *traveller); // accepts all zeroes

// What going there would cost, in the units of history_cost_at().
uint64_t traveller_cost(const struct traveller *traveller, struct position goal);
// To the first position at or after the goal.
struct error *traveller_go(struct traveller *traveller, struct position goal);

struct leg {
    const struct search *search;
    struct position from, to;                            // `to` is left out
    const u64_vec *return_sites;                         // of calls made before `from`; or NULL
    bool (*visit)(const struct hit *hit, void *context); // false ends the leg
    void *context;
};

// Visits the accepted hits in order. A return comes for every function that goes back to where a
// watched call came from, without its `call` and `address`.
struct error *traveller_search(struct traveller *traveller, const struct leg *leg);
