// Sorting and searching by an unsigned 64-bit key.
#pragma once

#include "base/common.h"

// For vec_sort and vec_search: of such numbers, or of items that begin with one.
int compare_u64(const void *a, const void *b);

// How many items have a key, `offset` bytes into each, of at most `limit`. They are sorted by it.
size_t count_up_to(const void *items, size_t count, size_t item_size, size_t offset,
                   uint64_t limit);

#define vec_count_up_to(vec, field, limit)                                                         \
    ({                                                                                             \
        _Static_assert(sizeof(vec)->items->field == sizeof(uint64_t), "the key has 64 bits");      \
        count_up_to((vec)->items, (vec)->count, sizeof *(vec)->items,                              \
                    offsetof(__typeof__(*(vec)->items), field), limit);                            \
    })
