// Matching and slicing the lines of a listing.
#pragma once

#include "base/common.h"

struct span {
    const char *start, *end;
};

// Matches the start of `text` and returns what follows, or NULL. Nothing backtracks.
//   ' ' one or more blanks     %_ any blanks          %$ the end, after any blanks
//   %d  a decimal number       %x a hexadecimal one, with or without 0x
//   %p  a WinDbg column: 8 or 16 hexadecimal digits, perhaps with a backtick
//   %w  a word, up to a blank  %m a module's name     %j a dotted Java or .NET name
// Each number goes into the next element of `numbers`, unless that is NULL.
const char *scan(const char *text, const char *pattern, uint64_t *numbers);
// The same, at the first place where it matches. The pattern starts with a plain character.
const char *scan_find(const char *text, const char *pattern, uint64_t *numbers);
// Whether a text that starts with `first` could match.
bool scan_may_start(const char *pattern, char first);

const char *skip_blanks(const char *text);
// Whether a bracket of the two in `pair` is still open at the end. Quoted text does not count.
bool is_unclosed(const char *text, const char pair[2]);
// What follows the bracket that closes the one at text[0], or NULL.
const char *skip_brackets(const char *text, const char pair[2]);

struct span span_of(const char *text);
struct span span_until(const char *text, const char *stops); // up to any of these, or the end
struct span span_trim(struct span span);
const char *span_find(struct span span, const char *text);
bool span_ends(struct span span, const char *suffix);

static inline size_t span_size(struct span span)
{
    return (size_t)(span.end - span.start);
}

static inline bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

// Any byte of a character beyond ASCII counts as a letter.
static inline bool is_word(char c)
{
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c & 0x80;
}
