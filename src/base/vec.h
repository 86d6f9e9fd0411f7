// A growing array: `VEC(struct thread) threads = {0};`. Growing moves the items.
#pragma once

#include <stdlib.h>

#include "base/common.h"

#define VEC(type)                                                                                  \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

typedef VEC(const char *) string_vec;
typedef VEC(uint64_t) u64_vec;

// Makes room for `extra` more items.
#define vec_reserve(vec, extra)                                                                    \
    ((vec)->capacity - (vec)->count >= (size_t)(extra)                                             \
         ? (void)0                                                                                 \
         : vec_grow((vec), (extra), sizeof *(vec)->items))

// Appends a value and yields a pointer to the stored item.
#define vec_push(vec, ...)                                                                         \
    ({                                                                                             \
        __typeof__(*(vec)->items) pushed_ = __VA_ARGS__;                                           \
        vec_reserve(vec, 1);                                                                       \
        (vec)->items[(vec)->count] = pushed_;                                                      \
        &(vec)->items[(vec)->count++];                                                             \
    })

#define vec_last(vec) (&(vec)->items[(vec)->count - 1])

// `item` is a pointer to each item in turn.
#define vec_each(item, vec)                                                                        \
    for (__typeof__((vec)->items + 0)(item) = (vec)->items;                                        \
         (item) && (item) < (vec)->items + (vec)->count; (item)++)

#define vec_sort(vec, compare)                                                                     \
    ((vec)->count ? qsort((vec)->items, (vec)->count, sizeof *(vec)->items, compare) : (void)0)

// The item of a sorted vector for which compare(key, item) is 0, or NULL.
#define vec_search(vec, key, compare)                                                              \
    ((vec)->count ? bsearch(key, (vec)->items, (vec)->count, sizeof *(vec)->items, compare) : NULL)

void vec_deinit(void *vec); // any VEC; usable with DEFER
void vec_grow(void *vec, size_t extra, size_t item_size);
