// Waking another process. A sleep costs tens of microseconds and a translation only a few, so the
// waiter spins first, if the other has a processor of its own and has lately been quick.
#pragma once

#include "runtime/abi.h"
#include "runtime/sys.h"

enum {
    SPIN_CYCLES = 400000,
    LONG_WAITS_BORNE = 3,
};

// The waiter's memory of how its waits went. Starts as zeroes.
struct spin_history {
    unsigned long_waits; // in a row
};

// One more than the processor's number, or 0. Linux keeps it in the limit of a segment.
static inline unsigned processor_mark(void)
{
    unsigned limit = UINT32_MAX;
    __asm__ volatile("lsl %1, %0" : "+r"(limit) : "r"(0x7b) : "cc");
    return (limit + 1) & 0xfff;
}

static inline bool bell_rung_from_here(const struct bell *bell)
{
    unsigned there = atomic_load_explicit(&bell->processor, memory_order_relaxed);
    return there && there == processor_mark();
}

static inline void bell_ring(struct bell *bell)
{
    atomic_store_explicit(&bell->processor, processor_mark(), memory_order_relaxed);
    atomic_fetch_add(&bell->rings, 1);
    if (atomic_load(&bell->sleeping))
        futex_wake_all(&bell->rings);
}

// Returns once `rings` has moved on from `seen`, or the time is up, or a signal came.
static inline void bell_wait(struct bell *bell, unsigned seen, struct spin_history *history,
                             long timeout_ns)
{
    bool hopeful = history->long_waits < LONG_WAITS_BORNE && !bell_rung_from_here(bell);
    uint64_t start = __builtin_ia32_rdtsc();
    while (atomic_load_explicit(&bell->rings, memory_order_acquire) == seen) {
        if (!hopeful || __builtin_ia32_rdtsc() - start > SPIN_CYCLES) {
            atomic_store(&bell->sleeping, 1);
            futex_sleep(&bell->rings, seen, timeout_ns);
            atomic_store(&bell->sleeping, 0);
            break;
        }
        __builtin_ia32_pause();
    }
    history->long_waits =
        __builtin_ia32_rdtsc() - start > SPIN_CYCLES ? history->long_waits + 1 : 0;
}
