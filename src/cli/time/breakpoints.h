// The prompt's breakpoints: on code, and on accesses to memory.
#pragma once

#include "cli/prompt/session.h"
#include "replay/timeline.h"

// One place of a breakpoint. A module's code counts only while that is loaded.
struct stop_site {
    struct watch watch;
    uint64_t from, until; // sequences
    unsigned id;
};

typedef VEC(struct stop_site) site_vec;

// Appends those of the enabled breakpoints.
void breakpoints_sites(struct session *session, site_vec *out);
// What to run when it is hit, or NULL.
const char *breakpoint_commands(struct session *session, unsigned id);

// Whether it has a condition, and whether that holds for the current thread.
bool breakpoint_is_conditional(struct session *session, unsigned id);
struct error *breakpoint_test(struct session *session, unsigned id, bool *holds);
void breakpoint_spend(struct session *session, unsigned id); // clears it if it was for one hit

// Reads a function, `FILE:LINE` or an address, in modules loaded at any time.
struct error *sites_take_code(struct session *session, const char **cursor, site_vec *out);
// Reads an address or a variable. *size is left alone unless that has one.
struct error *sites_take_memory(struct session *session, const char **cursor, uint64_t *address,
                                uint64_t *size);
