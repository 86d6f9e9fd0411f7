#include "cli/output.h"
#include "cli/progress.h"
#include "cli/time/travel.h"
#include "report/json.h"

struct request {
    bool status, force;
    double most_rate; // MB; negative if it was not given
    struct output output;
};

static void report(const struct timeline *timeline, struct output *output)
{
    const struct trace_index *index = &timeline->recording.index;
    const struct trace_history *history = timeline_history(timeline);
    if (!output->json) {
        travel_show_index(&output->text, timeline);
        return;
    }
    SCOPED(free) char *path = xasprintf("%s" INDEX_SUFFIX, history->trace->path);
    struct json json = json_begin_document(output->text.stream);
    json_string(&json, "path", path);
    json_string(&json, "state", index_state_name(index->state));
    json_uint(&json, "keyframes", index->keyframes.count);
    json_uint(&json, "size", index->file.size);
    json_uint(&json, "recorded_ns", history_duration(history));
    json_end_document(&json);
}

static struct error *index_trace(const char *path, struct request *request)
{
    request->output.force = request->force;
    TRY(output_open(&request->output));
    struct trace *trace;
    TRY(trace_open(path, &trace));
    SCOPED(timeline_destroy) struct timeline *timeline = NULL;
    TRY(timeline_open(trace, &(struct supervisor){.progress = progress_show}, &timeline));
    const struct trace_index *index = &timeline->recording.index;
    bool capped = request->most_rate >= 0;
    if (!request->status && (request->force || capped || index->state != INDEX_READY))
        TRY(timeline_build_index(timeline, capped ? (uint64_t)(request->most_rate * 1e6)
                                                  : INDEX_DEFAULT_RATE));
    if (index->is_temporary)
        return error_remedy(error_new("cannot store an index beside %s", path),
                            "the trace works without one; for quick seeks, copy or link it into a "
                            "folder that you can write to");
    report(timeline, &request->output);
    return output_commit(&request->output);
}

static int run(const struct command *command, int argc, char **argv)
{
    struct request request = {0};
    const char *rate = NULL;
    const struct flag flags[] = {
        {"--status", .alias = "-status", .help = "only say whether there is a valid index",
         .on = &request.status},
        {"--force", .alias = "-force", .help = "build it even if there is, and replace FILE",
         .on = &request.force},
        {"--max-rate", .value = "MB",
         .help = "use at most MB for each recorded second (default 9.9)", .text = &rate},
        {"--json", .help = "write JSON instead of text", .on = &request.output.json},
        {"--output", 'o', .value = "FILE", .help = "write the result to FILE",
         .text = &request.output.path},
        {0},
    };
    struct operands trace = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &trace);
    char *end = NULL;
    request.most_rate = rate ? strtod(rate, &end) : -1;
    if (rate && (end == rate || *end || !(request.most_rate >= 0 && request.most_rate < 1e9)))
        return command_misused(command, "--max-rate takes a number of megabytes, not \"%s\"", rate);
    int status = command_finish(index_trace(trace.items[0], &request));
    output_close(&request.output);
    return status;
}

static const struct command index_command = {
    .name = "index",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Build or check the index that makes a recording quick to move through",
    .usage = "TRACE [OPTIONS]",
    .examples = "hindcast index app.hct\n"
                "hindcast index app.hct --max-rate 2\n",
    .run = run,
};
REGISTER(commands, index_command);
