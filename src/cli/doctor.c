// hindcast doctor: runs the registered checks (cli/checks/check.h).
#include <string.h>

#include "cli/checks/check.h"
#include "cli/output.h"
#include "report/json.h"

struct outcome {
    const struct doctor_check *check;
    struct check_result result;
};

typedef VEC(struct outcome) outcome_vec;

static const struct {
    const char *name;
    enum text_style style;
} statuses[] = {
    [CHECK_OK] = {"ok", TEXT_GOOD},
    [CHECK_LIMITED] = {"limited", TEXT_STRONG},
    [CHECK_UNAVAILABLE] = {"unavailable", TEXT_ALARM},
};

static int compare_outcomes(const void *a, const void *b)
{
    const struct doctor_check *x = ((const struct outcome *)a)->check;
    const struct doctor_check *y = ((const struct outcome *)b)->check;
    return x->group != y->group ? COMPARE(x->group, y->group) : strcmp(x->name, y->name);
}

static void outcomes_deinit(outcome_vec *outcomes)
{
    vec_each (outcome, outcomes)
        check_result_deinit(&outcome->result);
    vec_deinit(outcomes);
}

static void write_text(struct text *text, const outcome_vec *outcomes)
{
    int width = 0;
    vec_each (outcome, outcomes)
        width = MAX(width, (int)strlen(outcome->check->name));
    vec_each (outcome, outcomes) {
        const struct check_result *result = &outcome->result;
        text_print(text, "%-*s  ", width, outcome->check->name);
        text_styled(text, statuses[result->status].style, "%-11s", statuses[result->status].name);
        text_print(text, "  %s\n", buffer_text(&result->detail));
        if (result->remedy.size)
            text_print(text, "%-*s  %-11s  remedy: %s\n", width, "", "", result->remedy.data);
    }
}

static void write_json(FILE *stream, const outcome_vec *outcomes)
{
    struct json json = json_begin_document(stream);
    json_begin_array(&json, "checks");
    vec_each (outcome, outcomes) {
        const struct check_result *result = &outcome->result;
        json_begin_object(&json, NULL);
        json_string(&json, "name", outcome->check->name);
        json_string(&json, "status", statuses[result->status].name);
        json_string(&json, "detail", buffer_text(&result->detail));
        json_string(&json, "remedy", result->remedy.size ? result->remedy.data : NULL);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_document(&json);
}

static struct error *examine(struct output *output)
{
    TRY(output_open(output));
    DEFER(outcomes_deinit) outcome_vec outcomes = {0};
    registry_each (check, doctor_checks)
        vec_push(&outcomes, (struct outcome){.check = check});
    vec_sort(&outcomes, compare_outcomes);
    vec_each (outcome, &outcomes)
        outcome->check->run(&outcome->result);
    if (output->json)
        write_json(output->text.stream, &outcomes);
    else
        write_text(&output->text, &outcomes);
    return output_commit(output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(output_close) struct output output = {0};
    const struct flag flags[] = {PLAIN_OUTPUT_FLAGS(&output), {0}};
    flags_parse(command, flags, argc, argv, &(struct operands){0});
    return command_finish(examine(&output));
}

static const struct command doctor_command = {
    .name = "doctor",
    .group = GROUP_OTHER,
    .summary = "Say what works on this machine, and the remedy for what does not",
    .usage = "[--json]",
    .examples = "hindcast doctor\n"
                "hindcast doctor --json | jq '.checks[] | select(.status != \"ok\")'\n",
    .run = run,
};
REGISTER(commands, doctor_command);
