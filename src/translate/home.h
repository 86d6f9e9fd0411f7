// The memory that we share with a runtime, seen from outside, and its requests.
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "runtime/abi.h"
#include "runtime/bell.h"

struct home {
    int fd;
    uint8_t *memory;  // the whole file: the home, then the zones
    uint64_t address; // of the home in the guest
    struct control *control;
    struct tables *tables;
    struct spin_history spin_history;
    unsigned crowded_waits; // in a row, on the processor that the guest uses
};

#define HOME_FILE_SIZE (HOME_SIZE + (uint64_t)ZONE_COUNT * ZONE_SIZE)
#define HOME_FILE_NAME "hindcast"

// Takes over `fd`, an empty memory file, and puts a runtime in it. The runtime takes the end of
// the calling thread for the death of the outside; the same thread must destroy the home.
struct error *home_create(int fd, uint64_t address, const void *runtime, size_t runtime_size,
                          struct home **out);
void home_destroy(struct home *home);
DEFINE_SCOPED(home_destroy, struct home *)

// Makes a robust mutex in shared memory and locks it, so the kernel marks it if this thread dies.
void hold_until_death(pthread_mutex_t *mutex);

// Guest addresses.
uint64_t home_entry_point(const struct home *home);
uint64_t home_table_miss(const struct home *home, enum table table);

// True if a request is pending. Returns false after the time-out, or on home_wake().
bool home_wait(struct home *home, long timeout_ns);
void home_wake(struct home *home); // from any thread or a signal handler
void home_answer(struct home *home);
