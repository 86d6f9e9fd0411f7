// One spelling for a .NET type's name, whichever tool wrote it: "System.List<Shop.Order>[]".
#pragma once

#include "base/buffer.h"

// Replaces `out`. Understands reflection's List`1[[Shop.Order, Shop]], EventPipe's
// List`1[Shop.Order] and a gcdump's "Order[] (Bytes > 1K)".
const char *type_name_normalise(const char *name, struct buffer *out);
// The flags of enum type_flag that a normalised name gives away.
unsigned type_name_flags(const char *name);
