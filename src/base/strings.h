// Small questions about NUL-terminated strings.
#pragma once

#include "base/common.h"

bool string_equal(const char *a, const char *b); // NULL equals only NULL
bool string_starts(const char *text, const char *prefix);
bool string_ends(const char *text, const char *suffix);
const char *path_basename(const char *path); // after the last / or backslash

// The whole of `text` as a number: decimal, or hexadecimal after 0x.
bool string_to_u64(const char *text, uint64_t *out);

// `*` matches any run and `?` any one byte. Unlike fnmatch, brackets and backslashes are plain,
// because function names contain them.
bool wildcard_match(const char *pattern, const char *text, bool ignore_case);
// Whether one of the patterns, which end with NULL, matches. A NULL text matches none.
bool wildcard_match_any(const char *text, const char *const *patterns);

// Finds the likeliest meaning of a mistyped word: offer each candidate, then read `best`,
// which stays NULL if none is close.
struct suggestion {
    const char *typed, *best;
    size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *candidate);

// The ending for a noun that follows this count.
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

// The length of the valid UTF-8 sequence at the start of `size` bytes, or 0.
size_t utf8_decode(const char *text, size_t size, uint32_t *code_point);
