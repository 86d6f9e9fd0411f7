#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/strings.h"
#include "cli/flags.h"
#include "cli/time/stop.h"
#include "record/record.h"

#define CLEAR_LINE "\r\033[K"

// What the flags say that is not yet in the form that a recorder takes.
struct request {
    struct record_options options;
    struct operands program;
    struct monitor_options monitor;
    uint64_t max_mb, rss_mb;
    const char *level, *attach, *mode;
    const char *stop, *wait; // TTD.exe does this with the same command
    bool quiet;
};

static void request_deinit(struct request *request)
{
    vec_deinit(&request->monitor.names);
    vec_deinit(&request->options.modules);
}

static _Atomic bool status_is_shown;

static void show_in_line(const char *line)
{
    if (line || status_is_shown)
        fprintf(stderr, CLEAR_LINE "%s", line ? line : "");
    status_is_shown = line != NULL;
}

// The program writes to the same terminal, so a line of ours would get in its way.
static void show_in_title(const char *line)
{
    fprintf(stderr, "\033]2;%s\a", line ? line : "");
}

static void warn(const char *message)
{
    show_in_line(NULL);
    command_say("%s", message);
}

static void parse(const struct command *command, int argc, char **argv, struct request *request)
{
    struct record_options *options = &request->options;
    bool ignored;
    const struct flag flags[] = {
        {"--output", 'o', "-out", "TRACE", "the trace, or a folder (default: PROGRAM01.hct)",
         .text = &options->path},
        {"--force", .help = "replace TRACE if it exists", .on = &options->overwrite},
        {"--timestamp-filename", 0, "-timestampFilename",
         .help = "put the date and time in the trace's name", .on = &options->timestamp_name},
        {"--attach", 0, "-attach", "PID",
         "record a running process, until Ctrl-C or `hindcast stop`", .text = &request->attach},
        {"--monitor", 0, "-monitor", "NAME", "record each launch of a program (repeatable)",
         .list = &request->monitor.names},
        {"--cmdline-filter", 0, "-cmdLineFilter", "TEXT",
         "with --monitor: only if its command line has TEXT",
         .text = &request->monitor.command_filter},
        {"--max-concurrent", 0, "-maxConcurrentRecordings", "N",
         "with --monitor: at most N recordings at once",
         .number = &request->monitor.most_recordings},
        {"--children", 0, "-children", .help = "record its descendants too, one trace each",
         .on = &options->children},
        {"--module", 0, "-module", "NAME",
         "record only this library and what it calls (repeatable)", .list = &options->modules},
        {"--manual", .help = "record only intervals: see hindcast/record.h and `hindcast interval`",
         .on = &options->manual},
        {"--record-mode", 0, "-recordmode", "Automatic|Manual", .text = &request->mode},
        {"--ring", 0, "-ring", .help = "keep only the newest history", .on = &options->ring},
        {"--max-file", 0, "-maxFile", "MB", "the trace's greatest size (default with --ring: 2048)",
         .number = &request->max_mb},
        {"--stop-on-output", .value = "REGEX", .help = "stop when a line of output matches",
         .text = &options->stop_on_output},
        {"--stop-on-rss", .value = "MB", .help = "stop when the program uses this much memory",
         .number = &request->rss_mb},
        {"--chaos", .help = "vary the threads' schedule, to provoke races", .on = &options->chaos},
        {"--cpu", .value = "LEVEL", .help = "hide features beyond x86-64-v2 or x86-64-v3",
         .text = &request->level},
        {"--ready-file", .value = "PATH", .help = "create PATH once the recording has begun",
         .text = &options->ready_file},
        {"--no-status", 0, "-noUI", .help = "show no live status on a terminal",
         .on = &request->quiet},
        {"--launch", 0, "-launch", .on = &ignored},
        {"--accept-eula", 0, "-accepteula", .on = &ignored},
        {"--pass-through-exit", 0, "-passThroughExit", .on = &ignored},
        {"--stop", 0, "-stop", "PID|NAME|all", .text = &request->stop},
        {"--wait", 0, "-wait", "SECONDS", .text = &request->wait},
        {0},
    };
    request->program = (struct operands){.most = SIZE_MAX, .ends_flags = true};
    flags_parse(command, flags, argc, argv, &request->program);
}

static struct error *complete_options(struct request *request)
{
    struct record_options *options = &request->options;
    const char *level = request->level;
    if (string_equal(level, "x86-64-v2") || string_equal(level, "v2"))
        options->cpu_level = 2;
    else if (string_equal(level, "x86-64-v3") || string_equal(level, "v3"))
        options->cpu_level = 3;
    else if (level)
        return error_new("--cpu takes x86-64-v2 or x86-64-v3, not '%s'", level);
    if (level && !request->program.count)
        return error_new(
            "--cpu needs a program to launch: one that runs has chosen its code already");
    if (!request->monitor.names.count &&
        (request->monitor.command_filter || request->monitor.most_recordings))
        return error_new("--cmdline-filter and --max-concurrent go with --monitor");
    if (request->mode && strcasecmp(request->mode, "manual") == 0)
        options->manual = true;
    else if (request->mode && strcasecmp(request->mode, "automatic") != 0)
        return error_new("-recordmode takes Automatic or Manual, not '%s'", request->mode);
    if (options->manual && options->modules.count)
        return error_new("give only one of --manual and --module");
    if (isatty(STDERR_FILENO) && !request->quiet && !string_equal(getenv("TERM"), "dumb"))
        options->show_status =
            request->program.count && isatty(STDOUT_FILENO) ? show_in_title : show_in_line;
    return record_set_limits(options, request->max_mb, request->rss_mb);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(request_deinit)
    struct request request = {{.warn = warn}, .max_mb = NO_LIMIT_GIVEN, .rss_mb = NO_LIMIT_GIVEN};
    parse(command, argc, argv, &request);
    int ways =
        !!request.program.count + !!request.attach + !!request.monitor.names.count + !!request.stop;
    if (!ways && request.wait)
        return await_recordings(command, request.wait);
    if (ways != 1)
        return command_misused(command,
                               ways ? "give only one of a program, --attach and --monitor"
                                    : "say what to record: a program, --attach or --monitor");
    if (request.stop)
        return stop_recordings(command, request.stop, request.wait);
    if (request.wait)
        return command_misused(command, "-wait belongs to `hindcast stop`");
    SCOPED(error_free) struct error *wrong = complete_options(&request);
    if (wrong)
        return command_misused(command, "%s", wrong->message);

    struct record_result result = {0};
    if (request.program.count) {
        if (command_finish(record_launch(&request.options, request.program.items, &result)))
            return EXIT_OWN_FAILURE;
        return result.trace_failed ? EXIT_OWN_FAILURE : result.status;
    }
    uint64_t pid = 0;
    if (request.attach && (!string_to_u64(request.attach, &pid) || !pid || pid > INT32_MAX))
        return command_misused(command, "--attach needs a process id, not '%s'", request.attach);
    int status = command_finish(pid ? record_attach(&request.options, (pid_t)pid, &result)
                                    : record_monitor(&request.options, &request.monitor, &result));
    return result.trace_failed ? EXIT_FAILED : status;
}

static const struct command record = {
    .name = "record",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Record a program's run, for replay and time travel",
    .usage = "[-o TRACE] [OPTIONS] -- PROGRAM ARGS...\n"
             "[-o TRACE] [OPTIONS] --attach PID\n"
             "[-o FOLDER] [OPTIONS] --monitor NAME",
    .examples = "hindcast record -o app.hct -- ./server --port 8080\n"
                "hindcast record --chaos -o race.hct -- ./flaky-test\n"
                "hindcast record --ring --max-file 512 -o /var/tmp --attach 4242\n",
    .run = run,
};
REGISTER(commands, record);
