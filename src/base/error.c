#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/inert.h"

struct error *error_new(const char *format, ...)
{
    struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    struct error *err = xcalloc(1, sizeof *err);
    err->message = buffer_take(&text);
    return err;
}

struct error *error_errno(const char *format, ...)
{
    int number = errno;
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    struct error *err = error_new("%s: %s", buffer_text(&text), strerror(number));
    err->number = number;
    return err;
}

struct error *error_wrap(struct error *err, const char *format, ...)
{
    if (!err)
        return NULL;
    struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    buffer_printf(&text, ": %s", err->message);
    free(err->message);
    err->message = buffer_take(&text);
    return err;
}

struct error *error_remedy(struct error *err, const char *format, ...)
{
    if (!err || err->remedy)
        return err;
    struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    err->remedy = buffer_take(&text);
    return err;
}

void error_point_at(struct error *err, const char *source, const char *position)
{
    if (err->source)
        return;
    err->source = xstrdup(source);
    err->offset = (size_t)(position - source);
}

void error_describe(const struct error *err, struct buffer *out)
{
    inert_printf(out, "%s\n", err->message);
    if (err->source) {
        DEFER(buffer_deinit) struct buffer before = {0};
        inert_append(&before, err->source, strnlen(err->source, err->offset));
        inert_printf(out, "    %s\n    ", err->source);
        for (const char *at = buffer_text(&before); *at; at++)
            if ((*at & 0xc0) != 0x80) // one column for each UTF-8 sequence
                buffer_putc(out, *at == '\t' ? '\t' : ' ');
        buffer_puts(out, "^\n");
    }
    if (err->remedy)
        inert_printf(out, "  remedy: %s\n", err->remedy);
}

void error_free(struct error *err)
{
    if (!err)
        return;
    free(err->message);
    free(err->remedy);
    free(err->source);
    free(err);
}
