#include "cli/prompt/table.h"

#include <errno.h>

#include "base/strings.h"
#include "cli/prompt/words.h"

static int compare_names(const void *a, const void *b)
{
    return strcasecmp(((const struct prompt_name *)a)->name, ((const struct prompt_name *)b)->name);
}

const struct prompt_name *prompt_names(size_t *count)
{
    static VEC(struct prompt_name) names;
    static struct arena arena;
    if (!names.count) {
        registry_each (command, prompt_commands) {
            for (const char *name = command->names; *name;) {
                size_t length = strcspn(name, " ");
                vec_push(&names,
                         (struct prompt_name){arena_strndup(&arena, name, length), command});
                name = skip_spaces(name + length);
            }
        }
        vec_sort(&names, compare_names);
    }
    *count = names.count;
    return names.items;
}

// A sign such as ~ or ?? is a word by itself.
static size_t word_length(const char *text)
{
    size_t length = *text == '!' || *text == '.';
    if (!length && !is_word_letter(*text))
        return string_starts(text, "??") ? 2 : *text != '\0';
    while (is_word_letter(text[length]))
        length++;
    return length;
}

static const struct prompt_name *find_exactly(const char *text, size_t length)
{
    size_t count;
    const struct prompt_name *names = prompt_names(&count), *without_bang = NULL;
    for (const struct prompt_name *entry = names; entry < names + count; entry++) {
        if (word_is(text, length, entry->name))
            return entry;
        if (entry->name[0] == '!' && word_is(text, length, entry->name + 1))
            without_bang = entry;
    }
    return without_bang;
}

struct prompt_match prompt_find(const char *text)
{
    size_t length = word_length(text);
    const struct prompt_name *entry;
    if (text[length] == '-' && (entry = find_exactly(text, length + 1)))
        return (struct prompt_match){entry, text + length + 1, text + length + 1};

    // The longest name after which come only its modifiers, and perhaps a number: knb20.
    for (const char *end = text + length; end > text; end--) {
        if (!(entry = find_exactly(text, (size_t)(end - text))))
            continue;
        const char *letters = entry->command->modifiers;
        const char *rest = end + (letters ? strspn(end, letters) : 0);
        if (rest == text + length || (letters && isdigit((unsigned char)*rest)))
            return (struct prompt_match){entry, end, rest};
    }
    return (struct prompt_match){0};
}

// What people who come from gdb or lldb type, and WinDbg's commands that have another name here.
static const char *translation(const char *word)
{
    static const char *const pairs[][2] = {
        {"bt", "k"},          {"backtrace", "k"},
        {"where", "k"},       {"thread", "~"},
        {"info", "help"},     {"frame", ".frame"},
        {"up", ".frame"},     {"down", ".frame"},
        {"print", "?"},       {"regs", "r"},
        {"registers", "r"},   {"!locks", "threads"},
        {"!cs", "threads"},   {"!uniqstack", "threads"},
        {".exr", "!analyze"}, {".lastevent", "!analyze"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strcmp(word, pairs[i][0]) == 0)
            return pairs[i][1];
    return NULL;
}

struct error *prompt_unknown(const char *text)
{
    SCOPED(free) char *word = xasprintf("%.*s", (int)word_length(text), text);
    struct suggestion near = {.typed = word};
    size_t count;
    const struct prompt_name *names = prompt_names(&count);
    for (size_t i = 0; i < count && strlen(word) > 2; i++) { // any shorter word is near them all
        suggestion_offer(&near, names[i].name);
        if (names[i].name[0] == '!')
            suggestion_offer(&near, names[i].name + 1);
    }
    const char *meant = translation(word) ? translation(word) : near.best;
    struct error *err = meant ? error_new("unknown command '%s'; did you mean '%s'?", word, meant)
                              : error_new("unknown command '%s'; `help` lists them", word);
    err->number = EINVAL;
    return err;
}
