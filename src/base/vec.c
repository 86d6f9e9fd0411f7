#include "base/vec.h"

#include <string.h>

// Every VEC has this layout. Copying through it keeps to the aliasing rules.
typedef VEC(char) any_vec;

void vec_deinit(void *vec)
{
    any_vec any;
    memcpy(&any, vec, sizeof any);
    free(any.items);
    memset(vec, 0, sizeof any);
}

void vec_grow(void *vec, size_t extra, size_t item_size)
{
    any_vec any;
    memcpy(&any, vec, sizeof any);
    ASSERT(extra < SIZE_MAX / 2 - any.count);
    any.capacity = MAX(any.count + extra, 2 * any.capacity + 4);
    any.items = xreallocarray(any.items, any.capacity, item_size);
    memcpy(vec, &any, sizeof any);
}
