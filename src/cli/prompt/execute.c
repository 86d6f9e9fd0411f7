// Splits a line into commands and runs them.
#include "base/strings.h"
#include "cli/prompt/table.h"
#include "cli/prompt/words.h"

enum {
    DEEPEST_NESTING = 16,
    LONGEST_LINE = 64 << 10,
};

// The first ; outside quotes and braces, or the end.
static const char *command_end(const char *text)
{
    bool quoted = false;
    size_t braces = 0;
    for (; *text && (*text != ';' || quoted || braces); text++) {
        if (quoted && *text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted && *text == '{')
            braces++;
        else if (!quoted && *text == '}' && braces)
            braces--;
    }
    return text;
}

static struct error *run_next(struct session *session, const char **cursor)
{
    const char *start = *cursor;
    struct prompt_match match = prompt_find(start);
    if (!match.entry)
        return prompt_unknown(start);
    const struct prompt_command *command = match.entry->command;
    bool whole_line = command->takes_line && command->takes_line(skip_spaces(match.arguments));
    const char *end = *cursor = whole_line ? strchr(start, '\0') : command_end(match.arguments);
    while (end > match.arguments && isspace((unsigned char)end[-1]))
        end--;

    DEFER(arena_deinit) struct arena arena = {0};
    const char *text = arena_strndup(&arena, start, (size_t)(end - start));
    struct prompt_call call = {
        .name = match.entry->name,
        .modifiers =
            arena_strndup(&arena, match.modifiers, (size_t)(match.arguments - match.modifiers)),
        .arguments = skip_spaces(text + (match.arguments - start)),
    };
    const char *outer_text = session->command_text;
    session->command_text = text;
    struct error *err = command->run(session, &call);
    session->command_text = outer_text;
    return err;
}

static struct error *run_line(struct session *session, const char *line)
{
    while (!session->quit) {
        line += strspn(line, "; \t\r\n");
        if (!*line || *line == '*') // WinDbg's comment
            break;
        TRY(session_check_interrupt(session));
        if (string_starts(line, "$$")) // its other comment, which a ; ends
            line = strchrnul(line, ';');
        else
            TRY(run_next(session, &line));
    }
    return NULL;
}

struct error *session_execute(struct session *session, const char *line, struct text *out)
{
    if (session->depth == DEEPEST_NESTING)
        return session_error_at(session, NULL, "commands are nested too deeply");
    if (strnlen(line, LONGEST_LINE + 1) > LONGEST_LINE)
        return session_error_at(session, NULL, "the line is longer than %d KB", LONGEST_LINE >> 10);
    struct text *outer = session->out;
    session->out = out;
    session->depth++;
    struct error *err = run_line(session, line);
    session->depth--;
    session->out = outer;
    return err;
}
