#include "cli/flags.h"

#include <stdio.h>
#include <string.h>

#include "base/strings.h"

struct parser {
    const struct command *command;
    const struct flag *flags;
    char **next; // the words not read yet
};

static bool is_end(const struct flag *flag)
{
    return !flag->name && !flag->letter;
}

static void print_flag(const struct flag *flag)
{
    int width =
        flag->letter ? printf("  -%c%s", flag->letter, flag->name ? ", " : "") : printf("      ");
    width += printf("%s", flag->name ? flag->name : "");
    if (!flag->on)
        width += printf(" %s", flag->value);
    printf("%*s%s\n", MAX(30 - width, 2), "", flag->help);
}

static void print_examples(const char *lines)
{
    if (lines)
        fputs("\nexamples:\n", stdout);
    while (lines && *lines) {
        int length = (int)strcspn(lines, "\n");
        printf("  %.*s\n", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

_Noreturn static void show_help(const struct parser *parser)
{
    command_print_usage(parser->command, false);
    printf("\n%s.\n\noptions:\n", parser->command->summary);
    for (const struct flag *flag = parser->flags; !is_end(flag); flag++)
        if (flag->help)
            print_flag(flag);
    print_flag(&(struct flag){"--help", 'h', .help = "show this help", .on = &(bool){0}});
    print_examples(parser->command->examples);
    exit(EXIT_DONE);
}

_Noreturn static void reject_unknown(const struct parser *parser, const char *word)
{
    SCOPED(free) char *name = xasprintf("%.*s", (int)strcspn(word, "="), word);
    struct suggestion near = {.typed = name};
    suggestion_offer(&near, "--help");
    for (const struct flag *flag = parser->flags; !is_end(flag); flag++)
        if (flag->name && flag->help)
            suggestion_offer(&near, flag->name);
    if (near.best)
        exit(command_misused(parser->command, "unknown option %s; did you mean %s?", word,
                             near.best));
    exit(command_misused(parser->command, "unknown option %s", word));
}

// `value` is the text attached to the flag, or NULL to take the next word.
static void apply(struct parser *parser, const struct flag *flag, const char *typed,
                  const char *value)
{
    const struct command *command = parser->command;
    if (flag->on) {
        if (value)
            exit(command_misused(command, "%s takes no value", typed));
        *flag->on = true;
        return;
    }
    if (!value && !(value = *parser->next++))
        exit(command_misused(command, "%s needs a value: %s", typed, flag->value));
    if (flag->text)
        *flag->text = value;
    if (flag->list)
        vec_push(flag->list, value);
    if (flag->number && !string_to_u64(value, flag->number))
        exit(command_misused(command, "%s needs a whole number, not '%s'", typed, value));
    if (flag->seconds) {
        char *end;
        *flag->seconds = strtod(value, &end);
        if (end == value || *end || !(*flag->seconds >= 0 && *flag->seconds < 1e9))
            exit(command_misused(command, "%s needs a number of seconds, not '%s'", typed, value));
    }
}

static bool parse_long(struct parser *parser, const char *word)
{
    size_t length = strcspn(word, "=");
    for (const struct flag *flag = parser->flags; !is_end(flag); flag++) {
        if (flag->name && strlen(flag->name) == length && !strncmp(flag->name, word, length)) {
            apply(parser, flag, flag->name, word[length] ? word + length + 1 : NULL);
            return true;
        }
        if (flag->alias && strcasecmp(flag->alias, word) == 0) {
            apply(parser, flag, word, NULL);
            return true;
        }
    }
    return false;
}

// "-q", "-qs FILE", "-oFILE".
static void parse_letters(struct parser *parser, const char *word)
{
    for (const char *letter = word + 1; *letter; letter++) {
        const struct flag *flag = parser->flags;
        while (!is_end(flag) && flag->letter != *letter)
            flag++;
        if (is_end(flag))
            reject_unknown(parser, word);
        const char typed[] = {'-', *letter, '\0'};
        apply(parser, flag, typed, !flag->on && letter[1] ? letter + 1 : NULL);
        if (!flag->on)
            return;
    }
}

static void settle_forms(const struct command *command, const struct flag *flags)
{
    for (const struct flag *form = flags; !is_end(form); form++) {
        for (const struct flag *base = flags; form->form_of && *form->on && !is_end(base); base++) {
            if (!string_equal(base->name, form->form_of))
                continue;
            if (*base->on)
                exit(command_misused(command, "give %s or %s, not both", base->name, form->name));
            *base->on = true;
        }
    }
}

void flags_parse(const struct command *command, const struct flag *flags, int argc, char **argv,
                 struct operands *operands)
{
    struct parser parser = {command, flags, argv + 1};
    operands->items = argv + 1;
    operands->count = 0;
    bool flags_ended = false;
    while (parser.next < argv + argc) {
        char *word = *parser.next++;
        if (flags_ended || word[0] != '-' || !word[1]) {
            operands->items[operands->count++] = word;
            flags_ended |= operands->ends_flags;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = operands->after_dashes = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            show_help(&parser);
        } else if (!parse_long(&parser, word)) {
            parse_letters(&parser, word);
        }
    }
    settle_forms(command, flags);
    operands->items[operands->count] = NULL;
    if (operands->count < operands->least)
        exit(command_misused(command, "an argument is missing"));
    if (operands->count > operands->most)
        exit(command_misused(command, "unexpected argument '%s'", operands->items[operands->most]));
}
