// help.
#include <string.h>

#include "cli/prompt/table.h"

static int compare_commands(const void *a, const void *b)
{
    const struct prompt_command *x = *(const struct prompt_command *const *)a;
    const struct prompt_command *y = *(const struct prompt_command *const *)b;
    return x->group != y->group ? COMPARE(x->group, y->group) : strcasecmp(x->usage, y->usage);
}

static void print_overview(struct text *out)
{
    static const char *const headings[PROMPT_GROUPS] = {
        [PROMPT_ANALYSIS] = "Analysis", [PROMPT_THREADS] = "Threads and stacks",
        [PROMPT_MEMORY] = "Memory",     [PROMPT_SYMBOLS] = "Symbols and modules",
        [PROMPT_DOTNET] = ".NET",       [PROMPT_TIME_TRAVEL] = "Time travel",
        [PROMPT_SESSION] = "Session",
    };
    DEFER(vec_deinit) VEC(const struct prompt_command *) sorted = {0};
    registry_each (command, prompt_commands)
        vec_push(&sorted, command);
    vec_sort(&sorted, compare_commands);
    vec_each (command, &sorted) {
        if (command == sorted.items || command[-1]->group != (*command)->group)
            text_styled(out, TEXT_STRONG, "%s:\n", headings[(*command)->group]);
        text_print(out, "  %-28s %s\n", (*command)->usage, (*command)->summary);
    }
    text_print(out, "Numbers are hexadecimal unless they begin with 0n. A ; separates commands.\n");
}

static struct error *run_help(struct session *session, const struct prompt_call *call)
{
    if (!*call->arguments) {
        print_overview(session->out);
        return NULL;
    }
    const struct prompt_name *entry = prompt_find(call->arguments).entry;
    if (!entry)
        return prompt_unknown(call->arguments);
    const struct prompt_command *command = entry->command;
    text_styled(session->out, TEXT_STRONG, "%s", command->usage);
    text_print(session->out, ": %s\n", command->summary);
    text_own_lines(session->out, command->details ? command->details : "");
    return NULL;
}

static const struct prompt_command help_command = {
    .names = "help .help !help .hh",
    .group = PROMPT_SESSION,
    .usage = "help [COMMAND]",
    .summary = "list the commands, or explain one",
    .run = run_help,
};
REGISTER(prompt_commands, help_command);
