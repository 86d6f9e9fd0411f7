#include "report/counters.h"

#include <inttypes.h>
#include <math.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/strings.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "dotnet/counter_watch.h"
#include "dotnet/process.h"

#define SHORTEST_INTERVAL 0.1

struct request {
    struct output output;
    uint64_t pid, count;
    double interval, duration;
    bool csv, prometheus;
};

static enum counters_format choose_format(const struct request *request)
{
    const struct output *output = &request->output;
    if (request->prometheus)
        return COUNTERS_PROMETHEUS;
    if (output->json)
        return COUNTERS_JSON;
    if (request->csv || (output->path && string_ends(output->path, ".csv")))
        return COUNTERS_CSV;
    bool can_redraw = isatty(fileno(output->text.stream)) && !string_equal(getenv("TERM"), "dumb");
    return can_redraw ? COUNTERS_SCREEN : COUNTERS_TABLE;
}

static void measure_screen(struct counters_report *report)
{
    struct winsize size = {0};
    ioctl(fileno(report->text->stream), TIOCGWINSZ, &size);
    report->rows = size.ws_row ? size.ws_row : 24;
    report->columns = size.ws_col ? size.ws_col : 80;
}

static void tell_problem(const struct counter_watch *watch, bool *told)
{
    const struct error *problem = counter_watch_problem(watch);
    if (!problem || *told)
        return;
    *told = true;
    command_say("only the operating system's counters are available: %s%s%s", problem->message,
                problem->remedy ? "; " : "", problem->remedy ? problem->remedy : "");
}

// A Prometheus file is replaced whole at each sample, as a collector may read it at any time.
static struct error *publish(struct output *output, struct counters_report *report)
{
    if (report->format != COUNTERS_PROMETHEUS || !output->file.temporary)
        return fflush(output->text.stream) ? output_commit(output) : NULL;
    counters_report_end(report, false);
    TRY(output_commit(output));
    output_close(output);
    output->force = true;
    return output_open(output);
}

static struct error *sample_until_done(struct request *request, struct counter_watch *watch,
                                       struct counters_report *report, bool *exited)
{
    bool told = false;
    for (uint64_t taken = 0; taken < request->count && !interrupt_came();) {
        tell_problem(watch, &told);
        struct counter_sample sample;
        enum counter_result result = counter_watch_next(watch, &sample);
        *exited = result == COUNTER_EXITED;
        if (*exited)
            break;
        if (result == COUNTER_INTERRUPTED)
            continue;
        taken++;
        measure_screen(report);
        counters_report_add(report, &sample);
        TRY(publish(&request->output, report));
        if (sample.seconds + request->interval / 2 >= request->duration)
            break;
    }
    return NULL;
}

static struct error *watch_process(struct request *request)
{
    TRY(output_open(&request->output));
    int64_t pid = (int64_t)request->pid;
    SCOPED(close) int dir = -1;
    TRY(dotnet_process_open(pid, &dir));
    interrupt_catch();
    SCOPED(counter_watch_close) struct counter_watch *watch = NULL;
    TRY(counter_watch_open(pid, request->interval, &watch));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    DEFER(arena_deinit) struct arena arena = {0};
    struct counters_report report = {
        .format = choose_format(request),
        .text = &request->output.text,
        .pid = pid,
        .name = dotnet_process_name(dir, &arena),
        .has_runtime = counter_watch_has_runtime(watch),
        .began_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000,
    };
    if (request->output.file.temporary && isinf(request->duration) && request->count == UINT64_MAX)
        command_say("collecting into %s until Ctrl-C", request->output.path);
    counters_report_begin(&report);
    bool exited = false;
    TRY(sample_until_done(request, watch, &report, &exited));
    if (exited && !report.count)
        return error_new("process %" PRId64 " exited before the first sample", pid);
    counters_report_end(&report, exited);
    TRY(output_commit(&request->output));
    if (exited)
        command_say("process %" PRId64 " exited", pid);
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct request request = {.count = UINT64_MAX, .interval = 1, .duration = INFINITY};
    const struct flag flags[] = {
        {"--interval", .value = "SECONDS", .help = "time between samples (default 1)",
         .seconds = &request.interval},
        {"--duration", .value = "SECONDS", .help = "stop after this long",
         .seconds = &request.duration},
        {"--count", .value = "N", .help = "stop after N samples", .number = &request.count},
        {"--csv", .help = "write CSV, which `leak` can read", .on = &request.csv},
        {"--prometheus", .help = "write the newest sample as Prometheus text",
         .on = &request.prometheus},
        PLAIN_OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &operands);
    if (!string_to_u64(operands.items[0], &request.pid))
        return command_misused(command, "'%s' is not a process id", operands.items[0]);
    if (request.csv + request.prometheus + request.output.json > 1)
        return command_misused(command, "choose one of --csv, --json and --prometheus");
    if (request.interval < SHORTEST_INTERVAL || !request.count)
        return command_misused(command, "--interval must be at least 0.1, and --count at least 1");
    if (request.prometheus && request.count == UINT64_MAX && isinf(request.duration))
        request.duration = request.interval;
    struct error *err = watch_process(&request);
    output_close(&request.output);
    return command_finish(err);
}

static const struct command counters_command = {
    .name = "counters",
    .group = GROUP_MEMORY,
    .summary = "Watch a process's memory, threads, descriptors and .NET collector",
    .usage = "PID [--interval SECONDS] [--duration SECONDS] [--csv | --json | --prometheus]",
    .examples = "hindcast counters 4242\n"
                "hindcast counters 4242 --interval 10 --duration 3600 --csv -o app.csv\n",
    .run = run,
};
REGISTER(commands, counters_command);
