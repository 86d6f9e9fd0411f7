// Writing UTF-8.
#pragma once

#include "base/buffer.h"

void utf8_append(struct buffer *out, uint32_t point);
// From little-endian code units at any alignment. Half a surrogate pair becomes U+FFFD.
void utf16_append(struct buffer *out, const void *units, size_t count);
