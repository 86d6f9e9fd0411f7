// The runtime of a replay. One real thread plays all of the guest's; system calls and other inputs
// never happen, and their recorded effects are applied instead.
#pragma once

#include "runtime/core.h"
#include "runtime/puppet/shared.h"

#pragma GCC visibility push(hidden)

#define SHARED ((struct replay_control *)CONTROL->own)

// start.c
_Noreturn void puppet_start(void);

// run.c
extern uint64_t steps;
_Noreturn void diverge(enum divergence what, uint64_t expected, uint64_t found);
void request(uint32_t kind); // with the position; ends the puppet if the engine is gone
void note_progress(void);
void proceed(const struct exit_record *tick);

// effects.c
extern struct record next_stop; // its kind is 0 at the end of the trace
void apply_effects(void);       // up to the next stop
void save_running_thread(void);

// memory.c
void apply_to_memory(const struct record *record);

#pragma GCC visibility pop
