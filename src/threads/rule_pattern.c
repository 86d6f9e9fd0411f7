#include "threads/rule_pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/strings.h"

#define NAMELESS "??"
#define HEX_DIGITS "0123456789abcdef"

enum {
    MAX_SPELLINGS = 1024
};

static void cut_at(char *text, const char *mark)
{
    char *found = strstr(text, mark);
    if (found && found != text)
        *found = '\0';
}

// Cuts off a last `mark` that only hexadecimal digits follow, at least `digits` of them.
static void cut_hex_suffix(char *text, const char *mark, size_t digits)
{
    size_t end = strlen(text);
    size_t start = end;
    while (start && strchr(HEX_DIGITS, text[start - 1]))
        start--;
    size_t length = strlen(mark);
    if (end - start >= digits && start > length && !strncmp(text + start - length, mark, length))
        text[start - length] = '\0';
}

static const char *plain_module(struct arena *arena, const char *module)
{
    char *name = arena_strdup(arena, path_basename(module));
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    cut_at(name, " (deleted)");
    cut_at(name, ".so.");
    static const char *const endings[] = {".so", ".dll", ".exe", ".dylib", ".sys", ".ni", ".il"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (string_ends(name, endings[i]))
            name[strlen(name) - strlen(endings[i])] = '\0';
    cut_hex_suffix(name, "_", 6); // WinDbg's name for a second module of the same name
    for (char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-'))
        if (isdigit((unsigned char)dash[1])) { // a version, as in libc-2.17.so
            *dash = '\0';
            break;
        }
    return name;
}

// A leading `<` is Rust's `<Type as Trait>`, which stays.
static void drop_template_arguments(char *name)
{
    char *out = name;
    size_t depth = 0;
    char previous = '\0';
    for (const char *at = name; *at; previous = *at++) {
        if (*at == '<' && (depth || isalnum((unsigned char)previous) || previous == ':')) {
            if (!depth && out - name >= 2 && previous == ':')
                out -= 2; // Rust's `function::<T>`
            depth++;
        } else if (!depth) {
            *out++ = *at;
        } else if (*at == '>' && previous != '-') {
            depth--;
        }
    }
    *out = '\0';
}

// Rust's newer mangling spells `Type::method` as `<Type>::method`.
static char *unwrap_type(char *name)
{
    char *close = strstr(name, ">::");
    if (*name != '<' || !close || strstr(name, " as ") || strchr(name, '*'))
        return name;
    memmove(close, close + 1, strlen(close));
    return name + 1;
}

static char *skip_prefix(char *text, const char *prefix)
{
    return string_starts(text, prefix) ? text + strlen(prefix) : text;
}

static const char *plain_function(struct arena *arena, const char *function)
{
    char *name = arena_strdup(arena, function);
    static const char *const clones[] = {
        "@",      " [clone ", ".constprop.", ".isra.",       ".part.",
        ".cold.", ".llvm.",   ".lto_priv.",  ".localalias.", ".abi0",
    };
    for (size_t i = 0; i < COUNT_OF(clones); i++)
        cut_at(name, clones[i]);
    if (string_ends(name, ".cold"))
        *strrchr(name, '.') = '\0';
    cut_hex_suffix(name, "::h", 16); // Rust's hash
    drop_template_arguments(name);
    name = skip_prefix(unwrap_type(name), "__GI_");
    name += strspn(name, "_");
    name = skip_prefix(skip_prefix(name, "SVR::"), "WKS::");
    if (string_starts(name, "Zw") && !islower((unsigned char)name[2])) {
        name[0] = 'N';
        name[1] = 't';
    }
    return name;
}

struct rule_name rule_name_of_frame(struct arena *arena, const struct frame *frame)
{
    const char *function = frame->function;
    bool named = function && *function && !string_equal(function, NAMELESS) &&
                 !string_starts(function, "___lldb_unnamed_symbol");
    return (struct rule_name){
        .module = frame->module ? plain_module(arena, frame->module) : NULL,
        .function = named ? plain_function(arena, function) : NULL,
        .file = frame->file ? path_basename(frame->file) : NULL,
    };
}

const char *rule_pattern_parse(struct arena *arena, const char *text, struct rule_name *out)
{
    *out = (struct rule_name){0};
    char *function = arena_strdup(arena, text);
    char *bang = strchr(function, '!');
    if (bang) {
        *bang = '\0';
        if (!*function)
            return "has no module before the `!`";
        out->module = plain_module(arena, function);
        function = bang + 1;
    }
    char *at = strchr(function, '@');
    if (at) {
        *at = '\0';
        if (!at[1])
            return "has no file after the `@`";
        out->file = path_basename(at + 1);
    }
    if (strstr(function, "+0x"))
        return "has an offset";
    if (string_ends(function, ")"))
        return "has a parameter list";
    out->function = plain_function(arena, function);
    return *out->function ? NULL : "names no function";
}

bool rule_pattern_matches(const struct rule_name *pattern, const struct rule_name *frame,
                          bool strict)
{
    const char *wanted = pattern->function;
    if (wanted[0] != '*' && wanted[0] != '?' && (!frame->function || frame->function[0] != *wanted))
        return false; // the usual case, decided quickly
    bool any = string_equal(wanted, "*");
    bool nameless = string_equal(wanted, NAMELESS);
    if (nameless ? frame->function != NULL
                 : !any && !(frame->function && wildcard_match(wanted, frame->function, false)))
        return false;
    if (!pattern->module && !pattern->file)
        return true;

    bool has_module = pattern->module && frame->module;
    bool has_file = pattern->file && frame->file;
    if (!has_module && !has_file)
        return !strict && !any && !nameless;
    return (has_module && wildcard_match(pattern->module, frame->module, false)) ||
           (has_file && wildcard_match(pattern->file, frame->file, true));
}

// Braces without a comma are plain text, as in `{{closure}}`.
static const char *find_choice(const char *word, const char **close)
{
    for (const char *open = strchr(word, '{'); open; open = strchr(open + 1, '{')) {
        *close = open + 1 + strcspn(open + 1, "{}");
        if (**close == '}' && memchr(open, ',', *close - open))
            return open;
    }
    return NULL;
}

bool rule_pattern_expand(struct arena *arena, const char *word, string_vec *out)
{
    const char *close;
    const char *open = find_choice(word, &close);
    if (!open) {
        vec_push(out, word);
        return out->count <= MAX_SPELLINGS;
    }
    for (const char *choice = open + 1; choice <= close;) {
        size_t length = strcspn(choice, ",}");
        const char *spelling = arena_printf(arena, "%.*s%.*s%s", (int)(open - word), word,
                                            (int)length, choice, close + 1);
        if (!rule_pattern_expand(arena, spelling, out))
            return false;
        choice += length + 1;
    }
    return true;
}
