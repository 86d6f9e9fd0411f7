#include "base/order.h"

int compare_u64(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

size_t count_up_to(const void *items, size_t count, size_t item_size, size_t offset, uint64_t limit)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (*(const uint64_t *)((const char *)items + middle * item_size + offset) <= limit)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
