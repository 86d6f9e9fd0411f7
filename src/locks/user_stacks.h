// Unwinds each new user stack that BPF sends, numbers it, and teaches BPF to recognise it.
// Functions and lines are looked up only for the stacks that a report shows.
#pragma once

#include "locks/images.h"
#include "locks/tracer.h"

struct user_stacks *user_stacks_create(struct images *images, struct tracer *tracer);
void user_stacks_destroy(struct user_stacks *stacks);

void user_stacks_learn(struct user_stacks *stacks, const struct stack_sample *sample);

// Turns a sample's number into its stack's, STACK_NOT_A_LOCK or STACK_NONE. Others pass through.
uint32_t user_stacks_resolve(const struct user_stacks *stacks, uint32_t number);

// From the caller of the locking code outwards. It lasts as long as `stacks`.
struct stack user_stacks_frames(struct user_stacks *stacks, uint32_t number);
struct image *user_stacks_image(const struct user_stacks *stacks, uint32_t number); // or NULL
bool user_stacks_runs_in_module_at(const struct user_stacks *stacks, uint32_t number,
                                   uint64_t address);
