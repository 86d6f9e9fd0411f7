// Traps at the entries of the modules that --module names, and in the dynamic loader, which tells
// of new ones. A trap is a call to a few instructions that ring the beacon and wait. No signal is
// involved: with no recorder there, a trap discards the patched pages, and so takes itself out.
#pragma once

#include "record/mappings.h"
#include "record/remote_calls.h"

struct traps;

struct traps *traps_create(int dir, const string_vec *names, uint32_t nonce);
void traps_destroy(struct traps *traps);
void traps_forget(struct traps *traps); // the process has begun another program

// Looks for modules that have come or gone. It may take a while, and needs no stop.
// Fails if one of them cannot have traps.
struct error *traps_survey(struct traps *traps);
bool traps_are_set(const struct traps *traps);                 // in all that the survey has found
bool traps_saw_module(const struct traps *traps, size_t name); // at any time
// Whether one of the modules is on the stack of any of these threads, none of which runs.
bool traps_module_is_active(struct traps *traps, const struct cpu_state *threads, size_t count);

// Remembers who has called the modules, from the threads that wait in their traps.
void traps_note_entries(struct traps *traps, const struct tracee *threads, size_t count);
// Puts those threads back before their calls where it can, so that a trace holds none of our code.
void traps_unwind_entries(const struct traps *traps, struct tracee *threads, size_t count);

// These need all the threads stopped, and none inside a module that has no traps yet.
struct error *traps_set(struct traps *traps, struct remote_calls *calls, struct mappings *mappings);
// Those of a recorder that was killed, or that a child has inherited. Their pages become ours.
void traps_clear_foreign(struct traps *traps, struct remote_calls *calls,
                         struct mappings *mappings);
struct error *traps_clear(struct traps *traps, struct remote_calls *calls);
// Unmaps the traps' own code. False if a thread still needs it.
bool traps_remove(struct traps *traps, struct remote_calls *calls, const struct tracee *threads,
                  size_t count);
