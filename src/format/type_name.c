#include "format/type_name.h"

#include <ctype.h>
#include <string.h>

#include "base/graph.h"
#include "base/strings.h"

enum {
    DEEPEST = 64
};

enum bracket {
    BRACKET_ARGUMENTS,
    BRACKET_QUALIFIED, // one argument, then a comma and its assembly
};

static size_t length_without_remark(const char *name)
{
    static const char *const remarks[] = {" (Bytes > ", " (NoPtrs,", " (Ptrs,"};
    for (size_t i = 0; i < COUNT_OF(remarks); i++) {
        const char *remark = strstr(name, remarks[i]);
        if (remark)
            return remark - name;
    }
    return strlen(name);
}

// The length of "[]", "[,]" or "[*]" at `at`, or 0. A gcdump spells the second "<,>".
static size_t rank_length(const char *at)
{
    if (*at != '[' && !string_starts(at, "<,"))
        return 0;
    size_t inside = strspn(at + 1, ",*");
    return at[1 + inside] == (*at == '[' ? ']' : '>') ? inside + 2 : 0;
}

const char *type_name_normalise(const char *name, struct buffer *out)
{
    buffer_truncate(out, 0);
    enum bracket open[DEEPEST];
    size_t depth = 0;
    for (const char *at = name, *end = name + length_without_remark(name); at < end; at++) {
        bool in_arguments = depth && open[depth - 1] == BRACKET_ARGUMENTS;
        size_t rank = rank_length(at);
        if (rank) {
            buffer_printf(out, "[%.*s]", (int)rank - 2, at + 1);
            at += rank - 1;
        } else if (*at == '`' && isdigit((unsigned char)at[1])) {
            at += strspn(at + 1, "0123456789");
        } else if (*at == '[' && at > name && at[-1] != ' ' && depth < DEEPEST) {
            bool qualified = in_arguments && strchr("[,", at[-1]);
            open[depth++] = qualified ? BRACKET_QUALIFIED : BRACKET_ARGUMENTS;
            buffer_puts(out, qualified ? "" : "<");
        } else if (*at == ']' && depth) {
            buffer_puts(out, open[--depth] == BRACKET_ARGUMENTS ? ">" : "");
        } else if (*at == ',' && depth && !in_arguments) {
            at += strcspn(at, "]") - 1;
        } else if (*at == ',') {
            buffer_puts(out, ", ");
            at += strspn(at + 1, " ");
        } else {
            buffer_putc(out, *at);
        }
    }
    return buffer_text(out);
}

unsigned type_name_flags(const char *name)
{
    if (string_equal(name, "System.String"))
        return TYPE_STRING;
    if (string_ends(name, "[]") || string_ends(name, ",]"))
        return TYPE_ARRAY;
    static const char *const delegates[] = {
        "System.Action",       "System.Action<*>",       "System.Func<*>",
        "System.EventHandler", "System.EventHandler<*>", "System.*EventHandler",
    };
    for (size_t i = 0; i < COUNT_OF(delegates); i++)
        if (wildcard_match(delegates[i], name, false))
            return TYPE_DELEGATE;
    return 0;
}
