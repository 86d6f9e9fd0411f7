// The few definitions that every file uses: assertions, allocation and scoped ownership.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define MUST_USE __attribute__((warn_unused_result))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b))) // for qsort
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

// `alignment` is a power of two.
#define ALIGN_DOWN(value, alignment) ((value) & ~((uint64_t)(alignment)-1))
#define ALIGN_UP(value, alignment) ALIGN_DOWN((value) + (alignment)-1, alignment)

// For our own invariants, in releases too. Bad input gets a struct error instead.
#define ASSERT(condition) ((condition) ? (void)0 : assertion_failed(#condition, __FILE__, __LINE__))
_Noreturn void assertion_failed(const char *condition, const char *file, int line);

// These never return NULL. Check a count that came from evidence before allocating by it.
void *xmalloc(size_t size);
void *xcalloc(size_t count, size_t size);
void *xreallocarray(void *memory, size_t count, size_t size);
char *xstrdup(const char *text);
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2);

// `SCOPED(f) T *p = ...;` calls f(p) when the scope ends, unless TAKE(p) has moved it out.
// DEFINE_SCOPED(f, T *) makes a destructor usable that way.
#define SCOPED(destroy) __attribute__((cleanup(destroy##_scoped)))
#define DEFINE_SCOPED(destroy, type)                                                               \
    static inline void destroy##_scoped(__typeof__(type) *variable)                                \
    {                                                                                              \
        if (*variable)                                                                             \
            destroy(*variable);                                                                    \
    }
#define TAKE(variable)                                                                             \
    ({                                                                                             \
        __typeof__(variable) taken_ = (variable);                                                  \
        (variable) = NULL;                                                                         \
        taken_;                                                                                    \
    })

void free_scoped(void *variable); // SCOPED(free), for a pointer of any type
void close_scoped(const int *fd); // SCOPED(close); a negative descriptor is left alone

// `DEFER(f) struct s value = {0};` calls f(&value) when the scope ends.
#define DEFER(deinit) __attribute__((cleanup(deinit)))

uint64_t monotonic_ns(void);
