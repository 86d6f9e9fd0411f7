// Waking another process. A sleep costs tens of microseconds and a translation only a few, so the
// waiter spins first, for as long as spinning has lately paid off.
#pragma once

#include "runtime/abi.h"
#include "runtime/sys.h"

enum {
    SPIN_MOST = 400000, // cycles
    SPIN_LEAST = 2000,
    SPIN_RETRY_EVERY = 64,
};

// The waiter's memory of how its spins went. Starts as zeroes.
struct spin_history {
    unsigned failures, waits;
};

static inline void bell_ring(struct bell *bell)
{
    atomic_fetch_add(&bell->rings, 1);
    if (atomic_load(&bell->sleeping))
        futex_wake_all(&bell->rings);
}

// Returns once `rings` has moved on from `seen`, or the time is up, or a signal came.
static inline void bell_wait(struct bell *bell, unsigned seen, struct spin_history *history,
                             long timeout_ns)
{
    bool hopeful = history->failures < 4 || ++history->waits % SPIN_RETRY_EVERY == 0;
    uint64_t start = __builtin_ia32_rdtsc(), limit = hopeful ? SPIN_MOST : SPIN_LEAST;
    do {
        if (atomic_load_explicit(&bell->rings, memory_order_acquire) != seen) {
            history->failures = 0;
            return;
        }
        __builtin_ia32_pause();
    } while (__builtin_ia32_rdtsc() - start < limit);
    history->failures += hopeful;
    atomic_store(&bell->sleeping, 1);
    futex_sleep(&bell->rings, seen, timeout_ns);
    atomic_store(&bell->sleeping, 0);
}
