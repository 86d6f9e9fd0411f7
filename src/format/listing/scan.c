#include "format/listing/scan.h"

#include <string.h>

static int digit_value(char c, int base)
{
    if (is_digit(c))
        return c - '0';
    return base == 16 && (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

static const char *scan_digits(const char *text, int base, uint64_t *value)
{
    const char *at = text;
    for (int digit; (digit = digit_value(*at, base)) >= 0 && at - text <= 20; at++)
        *value = *value * (unsigned)base + (unsigned)digit;
    return at > text && at - text <= 20 ? at : NULL;
}

// Blog software turns the backtick into an apostrophe.
static const char *scan_hexadecimal(const char *text, uint64_t *value)
{
    const char *end = scan_digits(text, 16, value);
    if (end && end - text == 8 && (*end == '`' || *end == '\'') && digit_value(end[1], 16) >= 0)
        return scan_digits(end + 1, 16, value);
    return end;
}

static const char *scan_column(const char *text, uint64_t *value)
{
    const char *end = scan_hexadecimal(text, value);
    if (!end || is_word(*end))
        return NULL;
    return end - text == 8 || end - text == 16 || end - text == 17 ? end : NULL;
}

static const char *scan_name(const char *text, const char *punctuation, bool needs_dot)
{
    const char *at = text;
    bool dotted = false;
    if (!is_word(*at) || (needs_dot ? is_digit(*at) : *at & 0x80))
        return NULL;
    for (; is_word(*at) || (*at && strchr(punctuation, *at)); at++)
        dotted |= *at == '.' && at[1] != '/' && at[1] && !is_blank(at[1]);
    return dotted || !needs_dot ? at : NULL;
}

static const char *scan_field(const char *text, char kind, uint64_t *value)
{
    switch (kind) {
    case 'd':
        return scan_digits(text, 10, value);
    case 'x':
        return scan_hexadecimal(text[0] == '0' && text[1] == 'x' ? text + 2 : text, value);
    case 'p':
        return scan_column(text, value);
    case 'w':
        return *text && !is_blank(*text) ? text + strcspn(text, " \t") : NULL;
    case 'm':
        return scan_name(text, ".-", false);
    case 'j':
        return scan_name(text, ".$/@<>+`-", true);
    case '_':
        return skip_blanks(text);
    default:
        ASSERT(kind == '$');
        text = skip_blanks(text);
        return *text ? NULL : text;
    }
}

const char *scan(const char *text, const char *pattern, uint64_t *numbers)
{
    for (; text && *pattern; pattern++) {
        if (*pattern == ' ') {
            text = is_blank(*text) ? skip_blanks(text) : NULL;
        } else if (*pattern != '%') {
            text = *text == *pattern ? text + 1 : NULL;
        } else {
            uint64_t value = 0;
            char kind = *++pattern;
            text = scan_field(text, kind, &value);
            if (text && numbers && (kind == 'd' || kind == 'x' || kind == 'p'))
                *numbers++ = value;
        }
    }
    return text;
}

const char *scan_find(const char *text, const char *pattern, uint64_t *numbers)
{
    for (const char *at = text; (at = strchr(at, pattern[0])); at++) {
        const char *end = scan(at, pattern, numbers);
        if (end)
            return end;
        if (pattern[0] == ' ')
            at = skip_blanks(at) - 1;
    }
    return NULL;
}

bool scan_may_start(const char *pattern, char first)
{
    if (pattern[0] != '%')
        return pattern[0] == first;
    if (pattern[1] == 'd')
        return is_digit(first);
    return pattern[1] == 'x' || pattern[1] == 'p' ? digit_value(first, 16) >= 0 : is_word(first);
}

const char *skip_blanks(const char *text)
{
    while (is_blank(*text))
        text++;
    return text;
}

const char *skip_brackets(const char *text, const char pair[2])
{
    size_t depth = 0;
    bool quoted = false;
    for (const char *at = text; *at; at++) {
        if (quoted && *at == '\\' && at[1])
            at++;
        else if (!quoted && *at == '\'' && at[1] && at[2] == '\'')
            at += 2;
        else if (*at == '"')
            quoted = !quoted;
        else if (!quoted && *at == pair[0])
            depth++;
        else if (!quoted && *at == pair[1] && !--depth)
            return at + 1;
    }
    return NULL;
}

bool is_unclosed(const char *text, const char pair[2])
{
    while ((text = strchr(text, pair[0])))
        if (!(text = skip_brackets(text, pair)))
            return true;
    return false;
}

struct span span_of(const char *text)
{
    return (struct span){text, text + strlen(text)};
}

struct span span_until(const char *text, const char *stops)
{
    return (struct span){text, text + strcspn(text, stops)};
}

struct span span_trim(struct span span)
{
    while (span.start < span.end && is_blank(*span.start))
        span.start++;
    while (span.start < span.end && is_blank(span.end[-1]))
        span.end--;
    return span;
}

const char *span_find(struct span span, const char *text)
{
    return memmem(span.start, span_size(span), text, strlen(text));
}

bool span_ends(struct span span, const char *suffix)
{
    size_t size = strlen(suffix);
    return span_size(span) >= size && !memcmp(span.end - size, suffix, size);
}
