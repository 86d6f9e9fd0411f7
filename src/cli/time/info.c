#include "cli/output.h"
#include "report/trace_info.h"

static struct error *describe(const char *path, struct output *output, bool all)
{
    TRY(output_open(output));
    SCOPED(trace_destroy) struct trace *trace = NULL;
    TRY(trace_open(path, &trace));
    DEFER(trace_summary_deinit) struct trace_summary summary = {0};
    TRY(trace_summarise(trace, &summary));
    if (output->json) {
        struct json json = json_begin_document(output->text.stream);
        trace_info_json(&json, &summary);
        json_end_document(&json);
    } else {
        trace_info_text(&output->text, &summary, all);
    }
    return output_commit(output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(output_close) struct output output = {0};
    bool all = false;
    const struct flag flags[] = {
        {"--all", .help = "do not shorten long lists", .on = &all},
        OUTPUT_FLAGS(&output),
        {0},
    };
    struct operands trace = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &trace);
    return command_finish(describe(trace.items[0], &output, all));
}

static const struct command info = {
    .name = "info",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Show what a recording holds, private data included",
    .usage = "TRACE [OPTIONS]",
    .examples = "hindcast info app.hct\n",
    .run = run,
};
REGISTER(commands, info);
