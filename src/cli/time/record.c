#include <unistd.h>

#include "base/strings.h"
#include "cli/flags.h"
#include "record/record.h"

static void warn(const char *message)
{
    command_say("%s", message);
}

// PROGRAM01.hct, PROGRAM02.hct...
static char *next_free_name(const char *program)
{
    for (unsigned number = 1;; number++) {
        char *name = xasprintf("%s%02u.hct", path_basename(program), number);
        if (access(name, F_OK))
            return name;
        free(name);
    }
}

static int run(const struct command *command, int argc, char **argv)
{
    struct record_options options = {.warn = warn};
    const char *level = NULL;
    uint64_t max_mb = NO_LIMIT_GIVEN, rss_mb = NO_LIMIT_GIVEN;
    const struct flag flags[] = {
        {"--output", 'o', .alias = "-out", .value = "TRACE",
         .help = "the trace to write (default: PROGRAM01.hct)", .text = &options.path},
        {"--force", .help = "replace TRACE if it exists", .on = &options.overwrite},
        {"--chaos", .help = "vary the threads' schedule, to provoke races", .on = &options.chaos},
        {"--cpu", .value = "LEVEL", .help = "hide features beyond x86-64-v2 or x86-64-v3",
         .text = &level},
        {"--ring", .alias = "-ring", .help = "keep only the newest history", .on = &options.ring},
        {"--max-file", .alias = "-maxFile", .value = "MB",
         .help = "the trace's greatest size (default with --ring: 2048)", .number = &max_mb},
        {"--stop-on-output", .value = "REGEX", .help = "stop when a line of output matches",
         .text = &options.stop_on_output},
        {"--stop-on-rss", .value = "MB", .help = "stop when the program uses this much memory",
         .number = &rss_mb},
        {"--ready-file", .value = "PATH", .help = "create PATH once the recording has begun",
         .text = &options.ready_file},
        {0},
    };
    struct operands program = {.least = 1, .most = SIZE_MAX, .ends_flags = true};
    flags_parse(command, flags, argc, argv, &program);
    if (string_equal(level, "x86-64-v2") || string_equal(level, "v2"))
        options.cpu_level = 2;
    else if (string_equal(level, "x86-64-v3") || string_equal(level, "v3"))
        options.cpu_level = 3;
    else if (level)
        return command_misused(command, "--cpu takes x86-64-v2 or x86-64-v3, not '%s'", level);
    SCOPED(error_free) struct error *wrong = record_set_limits(&options, max_mb, rss_mb);
    if (wrong)
        return command_misused(command, "%s", wrong->message);

    SCOPED(free) char *chosen = options.path ? NULL : next_free_name(program.items[0]);
    if (chosen)
        command_say("recording to %s", options.path = chosen);
    struct record_result result;
    if (command_finish(record_launch(&options, program.items, &result)) || result.trace_failed)
        return EXIT_OWN_FAILURE;
    return result.status;
}

static const struct command record = {
    .name = "record",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Record a program's run, for replay and time travel",
    .usage = "[-o TRACE] [OPTIONS] -- PROGRAM ARGS...",
    .examples = "  hindcast record -o app.hct -- ./server --port 8080\n"
                "  hindcast record --chaos -o race.hct -- ./flaky-test\n",
    .run = run,
};
REGISTER(commands, record);
