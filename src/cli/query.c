// hindcast query: one dx expression.
#include <signal.h>

#include "cli/output.h"
#include "cli/prompt/dx.h"

struct request {
    struct output output;
    struct query_view view;
    const char *target, *expression;
};

static void on_interrupt(int signal_number)
{
    (void)signal_number;
    session_set_interrupted(true);
}

// A failure part of the way still leaves a whole document, which says so.
static struct error *write_json(struct request *request, struct query *query,
                                const struct query_result *result)
{
    struct json json = json_begin_document(request->output.text.stream);
    json_string(&json, "expression", request->expression);
    struct error *err = query_json(&json, query, result, &request->view);
    json_strings(&json, "notes", query_notes(query));
    json_string(&json, "error", err ? err->message : NULL);
    json_end_document(&json);
    return err;
}

static struct error *answer(struct request *request, struct session *session)
{
    const char *text = request->expression;
    bool raw = false;
    if (string_starts(text, "dx ")) // as pasted from the prompt
        text += 3;
    TRY(dx_take_switches(session, &text, &request->view, &raw));
    struct query *query = dx_query(session);
    struct query_result result;
    struct error *err = query_evaluate(query, text, &result);
    result.format.raw |= raw;
    if (!err)
        err = request->output.json
                  ? write_json(request, query, &result)
                  : query_text(&request->output.text, query, text, &result, &request->view);
    fflush(request->output.text.stream);
    vec_each (note, &session->evidence->target->notes)
        command_say("note: %s", *note);
    vec_each (note, query_notes(query))
        command_say("note: %s", *note);
    return err;
}

static struct error *open_and_answer(struct request *request, struct evidence *evidence)
{
    TRY(output_open(&request->output));
    TRY(evidence_open(evidence, request->target));
    DEFER(session_deinit) struct session session;
    session_init(&session, evidence, request->target);
    session.out = &request->output.text;
    sigaction(
        SIGINT,
        &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND},
        NULL);
    TRY(answer(request, &session));
    return output_commit(&request->output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(evidence_close) struct evidence evidence = {0};
    struct request request = {.view = {.limit = UINT64_MAX}};
    uint64_t depth = 1;
    const struct flag flags[] = {
        {"--grid", 'g', .help = "show a sequence as a table", .on = &request.view.grid},
        {"--depth", 'r', .value = "N", .help = "show N levels of members instead of 1",
         .number = &depth},
        {"--limit", .value = "N", .help = "stop after N items", .number = &request.view.limit},
        OUTPUT_FLAGS(&request.output),
        EVIDENCE_FLAGS(&evidence),
        DAC_FLAG(&evidence),
        {0},
    };
    struct operands operands = {.least = 2, .most = 2};
    flags_parse(command, flags, argc, argv, &operands);
    request.target = operands.items[0];
    request.expression = operands.items[1];
    request.view.depth = (unsigned)MIN(depth, 32);
    int status = command_finish(open_and_answer(&request, &evidence));
    output_close(&request.output);
    return status;
}

static const struct command query_command = {
    .name = "query",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Answer one dx expression about a trace, or any other target",
    .usage = "TRACE EXPRESSION [OPTION...]",
    .examples = "hindcast query app.hct '@$cursession.TTD.Calls(\"libc!malloc\").Count()'\n"
                "hindcast query -g app.hct '@$cursession.TTD.Memory(&total, &total + 1, \"w\")'\n"
                "hindcast query --json core.4242 'config->limits'\n",
    .run = run,
};
REGISTER(commands, query_command);
