// System calls without libc. They return -errno, and leave every vector register alone.
#pragma once

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>

static inline long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

// SYS(munmap, address, size)
#define SYS(name, ...) SYS_PADDED(SYS_##name, __VA_OPT__(__VA_ARGS__, ) 0, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(number, a, b, c, d, e, f, ...)                                                  \
    raw_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static inline bool sys_failed(long result)
{
    return (unsigned long)result > -4096UL;
}

// These work between processes too. A time-out of 0 is none.
static inline void futex_sleep(atomic_uint *word, unsigned value, long timeout_ns)
{
    struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    SYS(futex, word, FUTEX_WAIT, value, timeout_ns ? &timeout : NULL);
}

static inline void futex_wake_all(atomic_uint *word)
{
    SYS(futex, word, FUTEX_WAKE, INT32_MAX);
}
