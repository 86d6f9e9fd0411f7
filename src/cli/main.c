#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/strings.h"
#include "base/vec.h"
#include "cli/command.h"

static const struct command *find_command(const char *name)
{
    registry_each (command, commands)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}

static int compare_commands(const void *a, const void *b)
{
    const struct command *x = *(const struct command *const *)a;
    const struct command *y = *(const struct command *const *)b;
    return x->group != y->group ? COMPARE(x->group, y->group) : strcmp(x->name, y->name);
}

static void print_overview(FILE *stream)
{
    static const char *const headings[GROUP_COUNT] = {
        [GROUP_DIAGNOSE] = "Hangs and crashes",
        [GROUP_TIME_TRAVEL] = "Time travel",
        [GROUP_MEMORY] = "Memory",
        [GROUP_LOCKS] = "Locks",
        [GROUP_OTHER] = "Other",
    };
    DEFER(vec_deinit) VEC(const struct command *) sorted = {0};
    registry_each (command, commands)
        vec_push(&sorted, command);
    vec_sort(&sorted, compare_commands);

    fputs("usage: hindcast COMMAND [ARGUMENTS]\n\n"
          "Tells why a long-running program hung, crashed, grew or crawled.\n"
          "Start with `hindcast why TARGET`: a process id, a file, or - for standard input.\n",
          stream);
    vec_each (command, &sorted) {
        if (command == sorted.items || command[-1]->group != (*command)->group)
            fprintf(stream, "\n%s:\n", headings[(*command)->group]);
        fprintf(stream, "  %-10s %s\n", (*command)->name, (*command)->summary);
    }
    fputs("\n`hindcast COMMAND --help` shows a command's options; `hindcast --version` the "
          "version.\n",
          stream);
}

static bool looks_like_target(const char *word)
{
    uint64_t pid;
    return string_to_u64(word, &pid) || strpbrk(word, "./") || strcmp(word, "-") == 0 ||
           access(word, F_OK) == 0;
}

static int reject_unknown(const char *name)
{
#ifndef __x86_64__
    static const char *const absent[] = {"gdbserver", "index",  "info", "interval",
                                         "record",    "replay", "save", "stop"};
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        if (strcmp(name, absent[i]) == 0)
            return command_finish(error_remedy(error_new("`%s` needs an x86-64 machine", name),
                                               "`dump` and `why` work here too"));
#endif
    struct suggestion near = {.typed = name};
    registry_each (command, commands)
        suggestion_offer(&near, command->name);
    suggestion_offer(&near, "--help");
    suggestion_offer(&near, "--version");
    if (near.best)
        command_say("unknown command '%s'; did you mean '%s'?", name, near.best);
    else if (looks_like_target(name))
        command_say("unknown command '%s'; did you mean `hindcast why %s`?", name, name);
    else if (name[0] == '-')
        command_say("options go after the command: hindcast COMMAND %s", name);
    else
        command_say("unknown command '%s'; see `hindcast --help`", name);
    return EXIT_USAGE;
}

static bool asks_for_help(const char *word)
{
    return !strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h");
}

int main(int argc, char **argv)
{
    const struct command *command = argc ? find_command(path_basename(argv[0])) : NULL;
    if (command && command->answers_to_link)
        return command->run(command, argc, argv);
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("hindcast " HINDCAST_VERSION);
        return EXIT_DONE;
    }
    if (asks_for_help(argv[1])) {
        if (argc == 2 || asks_for_help(argv[2])) {
            print_overview(stdout);
            return EXIT_DONE;
        }
        static char help[] = "--help"; // `help NAME` is `NAME --help`
        argv[1] = argv[2];
        argv[2] = help;
    }
    command = find_command(argv[1]);
    return command ? command->run(command, argc - 1, argv + 1) : reject_unknown(argv[1]);
}
