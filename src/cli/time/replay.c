#include "cli/flags.h"
#include "replay/engine.h"

static struct error *write_output(unsigned stream, const void *bytes, size_t size)
{
    return fd_write_all((int)stream, bytes, size) ? NULL : error_errno("cannot write the output");
}

static struct error *replay_to_end(const char *path, int *status)
{
    SCOPED(trace_destroy) struct trace *trace = NULL;
    TRY(trace_open(path, &trace));
    DEFER(file_store_deinit) struct file_store files = {0};
    TRY(file_store_init(&files, trace));
    SCOPED(engine_destroy) struct engine *engine = NULL;
    TRY(engine_create(trace, &files, &(struct engine_options){.output = write_output}, &engine));
    enum stop_reason reason;
    TRY(engine_run(engine, POSITION_END, &reason));
    *status = process_state_status(&engine->state);
    if (trace->cut_off)
        command_say("the trace was cut off; it has been replayed up to its last whole chunk");
    else if (!*status && !engine->state.exited)
        command_say("the recording ended here: %s", trace_fact(trace, "end"));
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct operands trace = {.least = 1, .most = 1};
    flags_parse(command, (const struct flag[]){{0}}, argc, argv, &trace);
    int status = 0;
    return command_finish(replay_to_end(trace.items[0], &status)) ? EXIT_OWN_FAILURE : status;
}

static const struct command replay = {
    .name = "replay",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Run a recording again, in a sandbox, with the same output and exit status",
    .usage = "TRACE",
    .examples = "hindcast replay app.hct\n",
    .run = run,
};
REGISTER(commands, replay);
