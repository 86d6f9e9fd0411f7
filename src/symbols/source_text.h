// The text of a source line, from a file that debug information names.
#pragma once

#include "base/buffer.h"

// Appends it without its indentation. False if the file is not here, or was changed after
// `not_after_ns` (since 1970), when it may no longer be what was compiled.
bool source_line_read(const char *path, uint32_t line, uint64_t not_after_ns, struct buffer *out);
