#include "base/inert.h"

#include <string.h>

#include "base/strings.h"

bool inert_is_control(uint32_t code)
{
    if (code < 0xa0)
        return code < ' ' ? code != '\t' : code >= 0x7f;
    // Direction marks; line and paragraph separators, embeddings and overrides; isolates.
    return code == 0x61c || code == 0x200e || code == 0x200f ||
           (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

void inert_append(struct buffer *out, const char *bytes, size_t size)
{
    size_t written = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = (uint8_t)bytes[at];
        size_t length = code < 0x80 ? 1 : utf8_decode(bytes + at, size - at, &code);
        if (length && !inert_is_control(code)) {
            at += length;
            continue;
        }
        buffer_append(out, bytes + written, at - written);
        buffer_printf(out, "\\x%02x", (uint8_t)bytes[at]);
        written = ++at;
    }
    buffer_append(out, bytes + written, size - written);
}

static size_t count_line_feeds(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += text[i] == '\n';
    return count;
}

// The same text with a stand-in for the format's line feeds, so that those left are arguments'.
PRINTF_LIKE(2, 0)
static void format_without_lines(struct buffer *out, const char *format, va_list args)
{
    SCOPED(free) char *flat = xstrdup(format);
    for (char *at = flat; (at = strchr(at, '\n'));)
        *at = '.';
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" // its conversions are the checked format's
    buffer_vprintf(out, flat, args);
#pragma GCC diagnostic pop
}

void inert_vprintf(struct buffer *out, const char *format, va_list args)
{
    DEFER(buffer_deinit) struct buffer whole = {0};
    DEFER(buffer_deinit) struct buffer flat = {0};
    va_list again;
    va_copy(again, args);
    buffer_vprintf(&whole, format, args);
    const char *text = buffer_text(&whole);
    if (count_line_feeds(text, whole.size) > count_line_feeds(format, strlen(format)))
        format_without_lines(&flat, format, again);
    va_end(again);
    size_t start = 0;
    for (size_t at = 0; at < whole.size; at++) {
        if (text[at] != '\n' || (at < flat.size && flat.data[at] == '\n'))
            continue;
        inert_append(out, text + start, at - start);
        buffer_putc(out, '\n');
        start = at + 1;
    }
    inert_append(out, text + start, whole.size - start);
}

void inert_printf(struct buffer *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    inert_vprintf(out, format, args);
    va_end(args);
}
