// One line that stands for a value.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "query/native.h"

enum {
    SUMMARY_WIDTH = 160, // after which no further part begins
    SUMMARY_DEPTH = 2,
};

bool value_format_parse(const char *suffix, struct value_format *format)
{
    static const struct {
        const char *name;
        unsigned unit;
    } texts[] = {{"s", 1}, {"s8", 1}, {"su", 2}, {"s32", 4}};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const char *rest =
            string_starts(suffix, texts[i].name) ? suffix + strlen(texts[i].name) : "?";
        if (!*rest || string_equal(rest, "b")) {
            format->text_unit = texts[i].unit;
            format->bare = *rest;
            return true;
        }
    }
    if (*suffix && !suffix[1] && strchr("xXdobc", *suffix))
        format->radix = (char)(*suffix | 0x20);
    else if (string_equal(suffix, "en"))
        format->bare = true;
    else if (string_equal(suffix, "!") || string_equal(suffix, "nd"))
        format->raw = true;
    else
        return false;
    return true;
}

void summarise_text(const char *text, size_t size, char quote, struct buffer *out)
{
    buffer_putc(out, quote);
    for (size_t length; size; text += length, size -= length) {
        uint32_t code;
        length = utf8_decode(text, size, &code);
        if (*text == quote || *text == '\\')
            buffer_printf(out, "\\%c", *text);
        else if (*text == '\n' || *text == '\t')
            buffer_puts(out, *text == '\n' ? "\\n" : "\\t");
        else if (!length || code < ' ' || code == 0x7f)
            buffer_printf(out, "\\x%02x", (uint8_t)*text);
        else
            buffer_append(out, text, length);
        length = MAX(length, 1);
    }
    buffer_putc(out, quote);
}

void summarise_integer(const struct value *integer, char radix, struct buffer *out)
{
    uint64_t bits = integer->bits, cut = bits & UINT64_MAX >> (64 - 8 * integer->size);
    bool is_negative = integer->is_signed && (int64_t)bits < 0;
    if (radix == 'x' || (!radix && integer->style != INTEGER_DECIMAL && !is_negative)) {
        buffer_printf(out, "0x%" PRIx64, cut);
    } else if (radix == 'o') {
        buffer_printf(out, "%#" PRIo64, cut);
    } else if (radix == 'b') {
        buffer_puts(out, "0y");
        for (int bit = cut ? 63 - __builtin_clzll(cut) : 0; bit >= 0; bit--)
            buffer_putc(out, cut >> bit & 1 ? '1' : '0');
    } else {
        buffer_printf(out, "%s%" PRIu64, is_negative ? "-" : "", is_negative ? -bits : bits);
    }
    if (radix == 'c') {
        buffer_putc(out, ' ');
        summarise_text(&(char){(char)bits}, 1, '\'', out);
    }
}

// The fewest digits that give the same number back.
static void summarise_real(double real, struct buffer *out)
{
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, real);
        if (strtod(text, NULL) == real)
            break;
    }
    buffer_puts(out, text);
}

struct summary {
    struct sink sink;
    const struct value_format *format;
    struct buffer *out;
    size_t start, parts;
    unsigned depth;
};

static void summarise(struct query *query, struct value *value, const struct summary *outer);

static bool add_part(struct query *query, struct summary *summary, const char *name,
                     struct value *part)
{
    buffer_puts(summary->out, summary->parts++ ? ", " : "");
    if (summary->out->size - summary->start > SUMMARY_WIDTH) {
        buffer_puts(summary->out, "...");
        return false;
    }
    if (name)
        buffer_printf(summary->out, "%s=", name);
    size_t size = summary->out->size;
    summarise(query, part, summary);
    if (summary->out->size == size)
        buffer_puts(summary->out, "{...}");
    return true;
}

static bool add_item(struct query *query, struct sink *sink, struct value *item)
{
    return add_part(query, CONTAINER_OF(sink, struct summary, sink), NULL, item);
}

static void summarise_parts(struct query *query, struct value *value, const struct summary *outer)
{
    struct summary summary = {{.take = add_item}, outer->format, outer->out, outer->start, 0,
                              outer->depth + 1};
    bool is_native = value->class == &native_class;
    struct value *items = is_native && outer->format->raw && !native_pointee(value)
                              ? NULL
                              : value_as_sequence(query, value);
    // Other sequences are computed as they are read, which can take long.
    if (outer->depth == SUMMARY_DEPTH || query->error ||
        (items && !is_native && items->class != &list_class && items->class != &named_list_class))
        return;
    bool has_names = !items || items->class == &named_list_class;
    struct value *members = has_names ? value_members(query, value, MEMBERS_MAIN) : NULL;
    if (has_names && (!members || (!members->held.count && !items && !is_native)))
        return;
    buffer_putc(summary.out, '{');
    if (!has_names)
        value_each(query, items, &summary.sink);
    for (size_t i = 0; has_names && i < members->held.count; i++)
        if ((members->held.items[i]->class != &null_class || value == members) &&
            !add_part(query, &summary, record_name(members, i), members->held.items[i]))
            break;
    buffer_putc(summary.out, '}');
}

static void summarise_plain(struct query *query, struct value *value, const struct summary *summary)
{
    const struct value_format *format = summary->format;
    struct buffer *out = summary->out;
    struct value *text =
        format->text_unit ? native_as_string(query, value, format->text_unit) : NULL;
    value = text ? text : value;
    if (query->error)
        return;
    if (value->class == &null_class)
        buffer_puts(out, "null");
    else if (value->class == &truth_class)
        buffer_puts(out, value->bits ? "true" : "false");
    else if (value->class == &integer_class)
        summarise_integer(value, format->radix, out);
    else if (value->class == &real_class)
        summarise_real(value->real, out);
    else if (value->class == &error_class)
        buffer_printf(out, "<%s>", value->data);
    else if (value->class == &string_class && format->bare)
        buffer_puts(out, value->data);
    else if (value->class == &string_class)
        summarise_text(value->data, strlen(value->data), '"', out);
    else if (value->class->summarise)
        value->class->summarise(query, value, out);
    else if (value->class != &native_class || !native_summarise(query, value, format, out))
        summarise_parts(query, value, summary);
}

static void summarise(struct query *query, struct value *value, const struct summary *outer)
{
    POOL_SCOPE(query);
    if (query->error)
        return;
    size_t size = outer->out->size;
    summarise_plain(query, value, outer);
    struct value *fault = query_catch(query, NULL);
    if (fault) {
        buffer_truncate(outer->out, size);
        summarise_plain(query, fault, outer);
    }
}

void value_summarise(struct query *query, struct value *value, const struct value_format *format,
                     struct buffer *out)
{
    summarise(query, value, &(struct summary){.format = format, .out = out, .start = out->size});
}
