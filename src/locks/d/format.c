#include "locks/d/format.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static void parse_flags(const char **at, struct d_conversion *conversion)
{
    for (; **at && strchr("-+ #0'@", **at); ++*at) {
        if (**at == '@')
            conversion->is_aggregate = true;
        else if (!strchr(conversion->flags, **at))
            conversion->flags[strlen(conversion->flags)] = **at;
    }
}

static int parse_width(const char **at)
{
    if (**at == '*' || **at == '?') // `?` is as wide as a pointer
        return *(*at)++ == '*' ? D_FROM_ARGUMENT : 16;
    if (!isdigit((unsigned char)**at))
        return D_UNSTATED;
    char *end;
    unsigned long width = strtoul(*at, &end, 10);
    *at = end;
    return (int)MIN(width, D_MAX_WIDTH);
}

static struct error *parse_conversion(const char **at, struct d_conversion *conversion)
{
    const char *start = (*at)++;
    parse_flags(at, conversion);
    conversion->width = parse_width(at);
    conversion->precision = D_UNSTATED;
    if (**at == '.') {
        ++*at;
        int precision = parse_width(at);
        conversion->precision = precision == D_UNSTATED ? 0 : precision;
    }
    for (; **at && strchr("@hlLjzt", **at); ++*at) {
        if (**at == '@')
            conversion->is_aggregate = true;
        else
            conversion->size = **at != 'h' ? 8 : conversion->size == 2 ? 1 : 2;
    }
    conversion->letter = **at;
    if (!conversion->letter)
        return error_new("the format ends inside the conversion %s", start);
    ++*at;
    if (!strchr("diuoxXcpsSaAkY%", conversion->letter))
        return error_new("the conversion %.*s is not supported", (int)(*at - start), start);
    if (conversion->is_aggregate && !strchr("diuoxX", conversion->letter))
        return error_new("%.*s cannot show an aggregation; use %%@d", (int)(*at - start), start);
    return NULL;
}

struct error *d_format_parse(struct arena *arena, const char *text, struct d_format *out)
{
    size_t most = 1;
    for (const char *at = text; *at; at++)
        most += *at == '%';
    *out = (struct d_format){.items = arena_alloc(arena, most, sizeof *out->items)};
    while (*text) {
        struct d_conversion *conversion = &out->items[out->count++];
        size_t length = strcspn(text, "%");
        conversion->text = arena_strndup(arena, text, length);
        text += length;
        if (*text)
            TRY(parse_conversion(&text, conversion));
        if (conversion->letter == '%')
            *conversion =
                (struct d_conversion){.text = arena_printf(arena, "%s%%", conversion->text)};
    }
    return NULL;
}
