#include "cli/leak.h"

#include "report/leak.h"

enum {
    DEFAULT_SECONDS = 12
};

static void request_deinit(struct leak_request *request)
{
    output_close(&request->output);
    vec_deinit(&request->symbol_folders);
}

static struct error *judge(struct leak_request *request, bool *found)
{
    DEFER(baseline_deinit) struct baseline baseline = {0};
    if (request->baseline)
        TRY(baseline_read(request->baseline, &baseline));
    DEFER(leak_deinit) struct leak leak = {0};
    int64_t pid;
    if (target_names_process(request->targets[0], &pid) && request->target_count == 1)
        TRY(leak_watch(request, pid, &leak));
    else
        TRY(leak_read_files(request, &leak));
    *found = verdict_is_leak(leak.verdict);
    if (request->baseline)
        baseline_compare(&baseline, &leak);

    struct output *output = &request->output;
    if (!output->json) {
        leak_text(&output->text, &leak, request->baseline ? &baseline : NULL);
        return NULL;
    }
    struct json json = json_begin_document(output->text.stream);
    leak_json(&json, &leak, request->baseline ? &baseline : NULL);
    json_end_document(&json);
    return NULL;
}

static struct error *answer(struct leak_request *request, bool *found)
{
    request->source.force = request->output.force;
    TRY(output_open(&request->output));
    const struct leak_handler *chosen = NULL;
    registry_each (handler, leak_handlers)
        if (!chosen && handler->takes(request))
            chosen = handler;
    TRY(chosen ? chosen->run(request, found) : judge(request, found));
    return output_commit(&request->output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(request_deinit) struct leak_request request = {.seconds = DEFAULT_SECONDS};
    bool fail_on_finding = false;
    const struct flag flags[] = {
        {"--duration", .value = "SECONDS", .help = "watch a process this long instead of 12",
         .seconds = &request.seconds},
        {"--baseline", .value = "FILE", .help = "compare with an earlier --json report",
         .text = &request.baseline},
        {"--process", .value = "NAME", .help = "the instance to read in a Performance Monitor log",
         .text = &request.process},
        {"--fail-on-finding", .help = "exit with status 3 if there is a leak",
         .on = &fail_on_finding},
        {"--symbols", .value = "DIR", .help = "look for binaries and debug files in DIR too",
         .list = &request.symbol_folders},
        HEAP_SOURCE_FLAGS(&request.source),
        OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.least = 1, .most = SIZE_MAX};
    flags_parse(command, flags, argc, argv, &operands);
    if (!(request.seconds > 0))
        return command_misused(command, "--duration must be above zero");
    request.targets = operands.items;
    request.target_count = operands.count;
    bool found = false;
    int status = command_finish(answer(&request, &found));
    return status == EXIT_DONE && found && fail_on_finding ? EXIT_FINDING : status;
}

static const struct command leak_command = {
    .name = "leak",
    .group = GROUP_MEMORY,
    .summary = "Tell a leak from memory that waits for GC, and name what holds it",
    .usage = "PID [--duration SECONDS] [OPTION...]\n"
             "FILE... [OPTION...]",
    .examples = "hindcast leak 4711\n"
                "hindcast leak 4711 --duration 60 --baseline before-the-fix.json\n"
                "hindcast leak first.gcdump second.gcdump third.gcdump\n"
                "hindcast leak counters.csv\n",
    .run = run,
};
REGISTER(commands, leak_command);
