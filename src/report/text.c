#include "report/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/inert.h"
#include "base/strings.h"

struct text text_on(FILE *stream)
{
    const char *no_colour = getenv("NO_COLOR");
    bool wanted = (!no_colour || !*no_colour) && !string_equal(getenv("TERM"), "dumb");
    return (struct text){stream, wanted && isatty(fileno(stream))};
}

PRINTF_LIKE(3, 0)
static void write_styled(struct text *text, enum text_style style, const char *format, va_list args)
{
    static const char *const codes[] = {
        [TEXT_STRONG] = "1", [TEXT_FAINT] = "2", [TEXT_ALARM] = "1;31", [TEXT_GOOD] = "32"};
    DEFER(buffer_deinit) struct buffer content = {0};
    inert_vprintf(&content, format, args);
    if (text->colour && style != TEXT_PLAIN)
        fprintf(text->stream, "\033[%sm%s\033[0m", codes[style], buffer_text(&content));
    else
        fputs(buffer_text(&content), text->stream);
}

void text_print(struct text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_styled(text, TEXT_PLAIN, format, args);
    va_end(args);
}

void text_styled(struct text *text, enum text_style style, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_styled(text, style, format, args);
    va_end(args);
}

void text_own_lines(struct text *text, const char *lines)
{
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        text_print(text, "%.*s\n", (int)(end - lines), lines);
    text_print(text, "%s", lines);
}

void text_error(struct text *text, const char *lead, const struct error *err)
{
    DEFER(buffer_deinit) struct buffer lines = {0};
    error_describe(err, &lines);
    fprintf(text->stream, "%s%s", lead, buffer_text(&lines));
}

void text_frame(struct text *text, const struct frame *frame)
{
    if (frame->module)
        text_styled(text, TEXT_FAINT, "%s%s", frame->module, frame->function ? "!" : "");
    if (frame->function)
        text_print(text, "%s", frame->function);
    bool named = frame->function || frame->module;
    if (named && frame->has_offset && !frame->inlined)
        text_styled(text, TEXT_FAINT, "+0x%" PRIx64, frame->offset);
    else if (!frame->function && frame->has_address)
        text_print(text, "%s0x%" PRIx64, named ? " " : "", frame->address);
    else if (!named)
        text_print(text, "(unknown)");
    if (frame->file)
        text_print(text, " at %s", path_basename(frame->file));
    if (frame->file && frame->line)
        text_print(text, ":%" PRIu32, frame->line);
    if (frame->inlined)
        text_styled(text, TEXT_FAINT, " (inlined)");
    if (frame->stale)
        text_styled(text, TEXT_FAINT, " (probably returned)");
    else if (frame->trust == TRUST_SCAN)
        text_styled(text, TEXT_FAINT, " (found by scan)");
}

static struct quantity scaled(double value, const char *unit, bool whole)
{
    struct quantity quantity;
    snprintf(quantity.string, sizeof quantity.string, "%.*f %s", !whole && value < 99.95, value,
             unit);
    return quantity;
}

struct quantity text_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    return scaled(value, units[unit], unit == 0);
}

struct quantity text_duration(uint64_t ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)ns;
    size_t unit = 0;
    for (; value >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1000;
    return scaled(value, units[unit], unit == 0);
}

struct quantity text_count(uint64_t count)
{
    struct quantity quantity = {0};
    char digits[24], *out = quantity.string;
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return quantity;
}
