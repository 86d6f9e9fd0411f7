#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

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

void error_free(struct error *err)
{
    if (!err)
        return;
    free(err->message);
    free(err->remedy);
    free(err);
}
