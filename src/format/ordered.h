// Tables whose items begin with a 32-bit address, and are sorted by it.
#pragma once

#include <string.h>

#include "base/common.h"

static inline uint32_t ordered_key(const void *item)
{
    uint32_t key;
    memcpy(&key, item, sizeof key);
    return key;
}

static inline int ordered_compare(const void *a, const void *b)
{
    return COMPARE(ordered_key(a), ordered_key(b));
}

// How many items begin at or before `key`.
static inline size_t ordered_up_to(const void *items, size_t count, size_t item_size, uint32_t key)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ordered_key((const char *)items + middle * item_size) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#define ORDERED_UP_TO(vec, key) ordered_up_to((vec)->items, (vec)->count, sizeof *(vec)->items, key)

// The last item that begins at or before `key`, if its `size` reaches that far; else NULL.
#define ORDERED_COVERING(vec, key)                                                                 \
    ({                                                                                             \
        size_t end_ = ORDERED_UP_TO(vec, key);                                                     \
        __typeof__((vec)->items + 0) last_ = end_ ? &(vec)->items[end_ - 1] : NULL;                \
        last_ && (key)-ordered_key(last_) < last_->size ? last_ : NULL;                            \
    })
