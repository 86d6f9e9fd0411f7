#include "format/listing/names.h"

#include <string.h>

#include "base/strings.h"

// `at` follows the word "operator".
static const char *skip_operator(const char *at, const char *end)
{
    if (string_starts(at, "()") || string_starts(at, "[]"))
        return at + 2;
    if (*at == ' ' && is_word(at[1])) { // new, delete or a conversion
        for (at++; at < end && (is_word(*at) || strchr(":*&[]", *at));)
            at++;
        return at;
    }
    while (at < end && strchr("<>=!+-*/%&|^~,", *at) && !string_starts(at, "+0x"))
        at++;
    return *at == ' ' && at[1] == '<' ? at + 1 : at;
}

const char *name_step(const char *at, const char *end)
{
    size_t depth = 0;
    do {
        if (*at == 'o' && string_starts(at, "operator") && !is_word(at[8]))
            at = skip_operator(at + 8, end);
        else if (*at == '-' && at[1] == '>')
            at += 2;
        else if (is_word(*at))
            while (is_word(*at))
                at++;
        else if (*at == '(' || *at == '<' || *at == '[' || *at == '{' || *at == '`')
            at++, depth++;
        else if (depth && (*at == ')' || *at == '>' || *at == ']' || *at == '}' || *at == '\''))
            at++, depth--;
        else
            at++;
    } while (depth && at < end);
    return MIN(at, end);
}

static bool is_clone_suffix(const char *at)
{
    static const char *const suffixes[] = {
        ".constprop.%d", ".isra.%d", ".part.%d", ".lto_priv.%d", ".llvm.%d", ".cold", " [clone ",
    };
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        const char *end = scan(at, suffixes[i], NULL);
        if (end && !is_word(*end))
            return true;
    }
    return false;
}

struct span name_bare(struct span text)
{
    struct span name = text = span_trim(text);
    if (span_size(text) > 2 && (*text.start == '-' || *text.start == '+') && text.start[1] == '[')
        return (struct span){text.start, name_step(text.start + 1, text.end)}; // Objective-C
    const char *parameters = NULL;
    for (const char *at = text.start, *next; at < text.end; at = next) {
        next = name_step(at, text.end);
        if (*at == '@' || ((*at == '.' || *at == ' ') && is_clone_suffix(at))) {
            name.end = at;
            break;
        }
        if (*at == '(' && at > name.start && at[-1] != '.' && at[-1] != ':' && !parameters)
            parameters = at;
        else if (*at == ':' || *at == '.') // they belonged to a function around a lambda
            parameters = NULL;
        else if (*at == ' ' && !parameters && next < text.end && !scan(next, "const::", NULL) &&
                 (*next != '(' || scan(next, "(anonymous ", NULL)))
            name.start = next;
    }
    if (parameters)
        name.end = parameters;
    name = span_trim(name);
    const char *tag = span_find(name, "[abi:");
    if (tag && name_step(tag, name.end) == name.end)
        name.end = tag;
    // Rust's older mangling ends in a hash.
    if (span_size(name) > 19 && scan(name.end - 19, "::h%x", NULL) == name.end)
        name.end -= 19;
    return name;
}
