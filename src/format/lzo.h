// Expands LZO1X, makedumpfile's usual compression. Not through liblzo2, which is under the GPL.
#pragma once

#include "base/common.h"

// True if the data is whole and expands to exactly `out_size` bytes.
bool lzo_expand(const void *data, size_t size, uint8_t *out, size_t out_size);
