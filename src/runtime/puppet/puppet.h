// The runtime of a replay. One real thread plays all of the guest's; system calls and other inputs
// never happen, and their recorded effects are applied instead.
#pragma once

#include "runtime/core.h"
#include "runtime/puppet/shared.h"

#pragma GCC visibility push(hidden)

#define SHARED ((struct replay_control *)CONTROL->own)

// start.c
_Noreturn void puppet_start(void);

// start.S
uint64_t peek(uint64_t address, size_t size); // up to 8 bytes; 0 if they are not mapped
extern const char peek_end[], peek_failed[];

struct place {
    struct position position;
    uint64_t pc, sp;
    int32_t thread_id;
};

// run.c
extern uint64_t steps;
extern struct place last_stop;
extern enum record_kind last_stop_kind;
struct place place_now(void);
_Noreturn void diverge(enum divergence what, uint64_t expected, uint64_t found);
void request(uint32_t kind); // with the position; ends the puppet if the engine is gone
void note_progress(void);
void proceed(const struct exit_record *tick);

// effects.c
extern struct record next_stop; // its kind is 0 at the end of the trace
void apply_effects(void);       // up to the next stop
void save_running_thread(void);
int32_t running_thread_id(void);

// memory.c
void apply_to_memory(const struct record *record);
void apply_protections(void);

// checkpoint.c. These return in each copy that is woken; leaving one also returns at once.
void checkpoint_sleep(uint64_t slot);
void checkpoint_leave(uint64_t slot);

// hits.c
bool hits_due(uint64_t now);
// These two are false if the instruction has been reported already.
bool hits_probe(unsigned probe, unsigned length);
bool hits_interrupted(void);
void hits_system_call(uint64_t number, uint64_t result, unsigned length);
bool hits_touched_by(const struct exit_record *record);
void hits_begin_instruction(const struct exit_record *record);
void hits_begin_effect(const struct record *record);
void hits_finish(void); // whatever has begun

#pragma GCC visibility pop
