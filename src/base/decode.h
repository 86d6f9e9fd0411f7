// Text as people save and paste it, turned into plain UTF-8 lines.
#pragma once

#include "base/error.h"

enum {
    DECODE_LARGEST = 1 << 30 // bytes of text, which is held in memory whole
};
MUST_USE struct error *decode_too_large(void);

// Whether the data could be text. Looks at its first few kilobytes only.
bool decode_is_text(const void *data, size_t size);

// Appends the text as valid UTF-8 with no control characters but tab and line feed.
// - UTF-16 of either byte order is recognised with or without a byte order mark. Otherwise each
//   byte that is not part of valid UTF-8 is read as Windows-1252.
// - CR LF, a lone CR and Unicode's line separators become a line feed, so line numbers hold.
// - Terminal escape sequences and invisible characters go; every kind of space becomes ' '.
void decode_text(const void *data, size_t size, struct buffer *out);

// Reads and decodes a file, or "-". One that is not text or has over `most_mb` is refused.
struct error *decode_file(const char *path, size_t most_mb, struct buffer *out);

// Cuts the next line out of decoded text, in place, and advances *rest. NULL after the last.
char *decode_next_line(char **rest);
