// What the recording runtime and the replay puppet share. All of src/runtime is freestanding: it
// has no libc, touches no vector register and never uses the guest's stack.
#pragma once

#include <signal.h>
#include <sys/mman.h>

#include "base/common.h"
#include "runtime/abi.h"
#include "runtime/sys.h"
#include "runtime/vectors.h"

#pragma GCC visibility push(hidden) // so that nothing goes through a global offset table

extern char home[];
extern struct hot hot;
extern struct xsave_layout xsave_layout;

#define CONTROL ((struct control *)(home + HOME_CONTROL))
#define TABLES ((const struct tables *)(home + HOME_TABLES))
#define LOG ((uint8_t *)home + HOME_LOG)

enum {
    FLAG_TRAP = 0x100,
    FLAG_DIRECTION = 0x400,
    FLAGS_CHANGEABLE = 0x240cd5, // the arithmetic ones, direction, alignment check and ID
    FLAGS_ALWAYS = 0x202,
    ACTION_HAS_RESTORER = 0x04000000,
};

// As rt_sigaction takes it.
struct signal_action {
    uint64_t handler, flags, restorer, mask;
};

// entry.S
void runtime_leave_cache(void);
_Noreturn void runtime_enter_cache(void);
void runtime_resume(void);
void runtime_signal_return(void);
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

// Each runtime has its own. It chooses how to go on with go_to() or go_on_at().
void runtime_exit(const struct exit_record *record);

// Maps the rest of the home from the memory file, and closes that.
bool core_start(int memory_fd);

// Continues the running thread at its pc, through a table.
void go_to(enum table table);
// Continues at translated code, which is valid only until the next request.
void go_on_at(uint64_t address);
uint64_t exit_link(const struct exit_record *record);
uint64_t exit_pc(const struct exit_record *record);

// Ticks and stops since the recording began.
uint64_t clock_now(void);
void clock_advance(uint64_t amount);
// Lets a counter take this many ticks before it exits.
void clock_allow(unsigned counter, uint64_t ticks);
// After EXIT_TICK or EXIT_TICK_TAKEN: makes the clock read as before the tick.
void clock_untake(const struct exit_record *record);
// Goes on from there, through the tick. Its counter must allow one.
void go_through_tick(const struct exit_record *record);

bool outside_alive(void);
// Sends CONTROL->word and waits for the answer in the same place. False if the outside has died.
bool ask(uint32_t request);
// Fills in the request for an EXIT_MISS, EXIT_LINK or EXIT_STALE.
void prepare_translation(const struct exit_record *record);
// Warns the outside if the range holds translated code or a zone. Call before it changes.
bool announce_change(uint64_t start, uint64_t size);

// The mark that covers an address of translated code, with the exact pc. False elsewhere.
bool find_mark(uint64_t address, struct mark *out);
void zones_unmap(void);
extern int zone_advice; // given to madvise for each zone, unless 0

uint64_t operand_address(const struct operand *operand, const struct cpu_state *cpu);

#pragma GCC visibility pop
