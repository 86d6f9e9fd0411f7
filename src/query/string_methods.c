// The methods of strings. Lengths and indexes count bytes.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "query/value.h"

enum {
    WIDEST_PADDING = 1 << 16,
};

enum search {
    CONTAINS,
    STARTS,
    ENDS,
    FIRST_INDEX,
    LAST_INDEX,
};

// A character will do for a string.
static const char *text_argument(const struct invocation *call, size_t index)
{
    struct value *value = call->arguments[index];
    if (value->class == &integer_class && value->bits - 1 < UINT8_MAX)
        value = value_string(call->query, (char[]){(char)value->bits, '\0'});
    return value_to_text(call->query, value);
}

// The string that the method is called on. A null pointer counts as a fault.
static const char *own_text(const struct invocation *call)
{
    bool is_there = true;
    if (call->self->class != &string_class) {
        struct value *loaded = NEED(value_load(call->query, call->self));
        NEED(loaded->class == &string_class || value_to_truth(call->query, loaded, &is_there));
    }
    return is_there ? value_to_text(call->query, call->self)
                    : query_fault(call->query, "the string is a null pointer");
}

static struct value *search(const struct invocation *call)
{
    const char *text = NEED(own_text(call)), *part = NEED(text_argument(call, 0));
    const char *found = strstr(text, part);
    switch (call->method->variant) {
    case CONTAINS:
        return value_truth(call->query, found != NULL);
    case STARTS:
        return value_truth(call->query, found == text);
    case ENDS:
        return value_truth(call->query, string_ends(text, part));
    case LAST_INDEX:
        for (const char *next; found && *found && (next = strstr(found + 1, part));)
            found = next;
    }
    return value_signed(call->query, found ? found - text : -1);
}

static struct value *cut(const struct invocation *call)
{
    const char *text = NEED(own_text(call));
    uint64_t start, length = UINT64_MAX, size = strlen(text);
    NEED(value_to_bits(call->query, call->arguments[0], &start));
    NEED(call->count < 2 || value_to_bits(call->query, call->arguments[1], &length));
    if (start > size)
        return query_fault(call->query, "%" PRId64 " is outside a string of length %" PRIu64,
                           (int64_t)start, size);
    length = MIN(length, size - start);
    SCOPED(free)
    char *result = call->method->variant
                       ? xasprintf("%.*s%s", (int)start, text, text + start + length)
                       : xasprintf("%.*s", (int)length, text + start);
    return value_string(call->query, result);
}

static struct value *replace(const struct invocation *call)
{
    const char *text = NEED(own_text(call)), *old = NEED(text_argument(call, 0));
    const char *replacement = NEED(text_argument(call, 1));
    DEFER(buffer_deinit) struct buffer result = {0};
    for (const char *found; *old && (found = strstr(text, old)); text = found + strlen(old))
        buffer_printf(&result, "%.*s%s", (int)(found - text), text, replacement);
    buffer_puts(&result, text);
    return value_string(call->query, buffer_text(&result));
}

static struct value *split(const struct invocation *call)
{
    const char *text = NEED(own_text(call)), *separator = NEED(text_argument(call, 0));
    struct value *parts = value_list(call->query);
    for (const char *end; *separator && (end = strstr(text, separator));) {
        SCOPED(free) char *part = xasprintf("%.*s", (int)(end - text), text);
        value_hold(parts, value_string(call->query, part));
        text = end + strlen(separator);
    }
    return value_hold(parts, value_string(call->query, text));
}

static struct value *pad(const struct invocation *call)
{
    const char *text = NEED(own_text(call));
    const char *filler = call->count > 1 ? NEED(text_argument(call, 1)) : " ";
    uint64_t width;
    NEED(value_to_bits(call->query, call->arguments[0], &width));
    if (width > WIDEST_PADDING)
        return query_mistake(call->query, "the width must be from 0 to %d", WIDEST_PADDING);
    DEFER(buffer_deinit) struct buffer result = {0};
    buffer_puts(&result, call->method->variant ? text : "");
    for (size_t i = strlen(text); i < width; i++)
        buffer_puts(&result, filler);
    buffer_puts(&result, call->method->variant ? "" : text);
    return value_string(call->query, buffer_text(&result));
}

static struct value *change_case(const struct invocation *call)
{
    struct value *result = value_string(call->query, NEED(own_text(call)));
    for (char *letter = result->data; *letter; letter++)
        *letter = (char)(call->method->variant ? toupper((unsigned char)*letter)
                                               : tolower((unsigned char)*letter));
    return result;
}

static struct value *trim(const struct invocation *call)
{
    const char *text = NEED(own_text(call));
    struct value *result = value_string(call->query, text + strspn(text, " \t\r\n"));
    for (size_t end = strlen(result->data); end && isspace((unsigned char)result->data[end - 1]);)
        result->data[--end] = '\0';
    return result;
}

const struct method string_methods[] = {
    {"Contains", "text", 1, 1, search, CONTAINS},
    {"StartsWith", "text", 1, 1, search, STARTS},
    {"EndsWith", "text", 1, 1, search, ENDS},
    {"IndexOf", "text", 1, 1, search, FIRST_INDEX},
    {"LastIndexOf", "text", 1, 1, search, LAST_INDEX},
    {"Substring", "start [, length]", 1, 2, cut, false},
    {"Remove", "start [, length]", 1, 2, cut, true},
    {"Replace", "old, new", 2, 2, replace, 0},
    {"Split", "separator", 1, 1, split, 0},
    {"PadLeft", "width [, filler]", 1, 2, pad, false},
    {"PadRight", "width [, filler]", 1, 2, pad, true},
    {"ToLower", "", 0, 0, change_case, false},
    {"ToUpper", "", 0, 0, change_case, true},
    {"Trim", "", 0, 0, trim, 0},
    {0},
};
