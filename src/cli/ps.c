#include "cli/output.h"
#include "report/processes.h"

static struct error *list(struct output *output)
{
    TRY(output_open(output));
    DEFER(dotnet_processes_deinit) struct dotnet_processes processes = {0};
    TRY(dotnet_processes_list(&processes));
    if (output->json)
        processes_write_json(output->text.stream, &processes);
    else
        processes_write_text(&output->text, &processes);
    TRY(output_commit(output));
    if (processes.hidden)
        command_say("%zu process%s could not be looked into; root outside a container sees all",
                    processes.hidden, processes.hidden == 1 ? "" : "es");
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(output_close) struct output output = {0};
    const struct flag flags[] = {PLAIN_OUTPUT_FLAGS(&output), {0}};
    flags_parse(command, flags, argc, argv, &(struct operands){0});
    return command_finish(list(&output));
}

static const struct command ps_command = {
    .name = "ps",
    .group = GROUP_MEMORY,
    .summary = "List the .NET processes, also those in containers",
    .usage = "[--json]",
    .examples = "hindcast ps\n"
                "hindcast ps --json | jq '.processes[].pid'\n",
    .run = run,
};
REGISTER(commands, ps_command);
