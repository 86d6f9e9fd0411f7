// Names as the DAC spells them, turned into names as people do.
#include "dotnet/clr.h"

#include "base/unicode.h"

enum {
    NAME_LIMIT = 8192,
    NESTING_LIMIT = 32,
};

const char *clr_ask_name(struct clr *clr, enum dac_method method, uint64_t address)
{
    uint16_t units[NAME_LIMIT];
    for (size_t limit = NAME_LIMIT / 16;; limit = NAME_LIMIT) {
        uint32_t needed = 0;
        bool answered = DAC_CALL(clr->dac, clr->sos, method, DAC_VALUE(address), DAC_VALUE(limit),
                                 DAC_OUT_BYTES(units, limit * sizeof *units), DAC_OUT(&needed));
        if (limit < NAME_LIMIT && (!answered || needed >= limit))
            continue;
        size_t count = 0;
        while (count < limit && units[count])
            count++;
        DEFER(buffer_deinit) struct buffer name = {0};
        utf16_append(&name, units, count);
        return count ? arena_strdup(&clr->arena, name.data) : NULL;
    }
}

// Past the bracket that closes the one at `text`, or the end.
static const char *skip_brackets(const char *text)
{
    for (size_t depth = 0; *text; text++) {
        depth += *text == '[';
        if (*text == ']' && --depth == 0)
            return text + 1;
    }
    return text;
}

static const char *tidy(struct buffer *out, const char *text, unsigned depth);

// Writes up to `count` of the arguments at *cursor, each "[Type, Assembly]".
static void write_arguments(struct buffer *out, const char **cursor, size_t count, unsigned depth)
{
    buffer_putc(out, '<');
    for (size_t i = 0; i < count && **cursor == '['; i++) {
        buffer_puts(out, i ? ", " : "");
        if (depth < NESTING_LIMIT)
            tidy(out, *cursor + 1, depth + 1);
        *cursor = skip_brackets(*cursor);
        *cursor += **cursor == ',';
    }
    buffer_putc(out, '>');
}

// Each `N takes its share of the one list that follows the nested names. Inside a list, a name
// ends at the comma before its assembly.
static const char *tidy(struct buffer *out, const char *text, unsigned depth)
{
    const char *ends = depth ? ",]" : "";
    while (*text && !strchr(ends, *text)) {
        const char *list = text + strcspn(text, depth ? "[,]" : "[");
        bool is_generic = list[0] == '[' && list[1] == '[';
        const char *next = list + 1;
        while (text < list) {
            char *end;
            if (*text == '`' && is_generic) {
                write_arguments(out, &next, strtoul(text + 1, &end, 10), depth);
                text = end;
            } else {
                buffer_putc(out, *text++);
            }
        }
        if (*list != '[')
            break;
        text = skip_brackets(list);
        if (!is_generic)
            buffer_append(out, list, text - list);
        else if (*next == '[') // a method's own, or those of a class without the mark
            write_arguments(out, &next, SIZE_MAX, depth);
    }
    return text;
}

const char *clr_tidy_name(struct arena *arena, const char *name)
{
    DEFER(buffer_deinit) struct buffer tidied = {0};
    tidy(&tidied, name, 0);
    return arena_strdup(arena, buffer_text(&tidied));
}
