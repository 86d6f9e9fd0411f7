#include "base/strings.h"
#include "cli/flags.h"
#include "record/control.h"

enum {
    ANSWER_SECONDS = 120
};

static int run(const struct command *command, int argc, char **argv)
{
    struct operands words = {.least = 2, .most = 3};
    flags_parse(command, (const struct flag[]){{0}}, argc, argv, &words);
    const char *action = words.items[1];
    bool marks = string_equal(action, "mark");
    if (!marks && !string_equal(action, "start") && !string_equal(action, "stop"))
        return command_misused(command, "say start, stop or mark, not '%s'", action);
    if (marks != (words.count == 3))
        return command_misused(command, marks ? "mark needs a label" : "only mark takes a label");
    DEFER(vec_deinit) recording_vec recordings = {0};
    int status = command_finish(control_find(words.items[0], &recordings));
    vec_each (recording, &recordings) {
        DEFER(buffer_deinit) struct buffer reply = {0};
        status |=
            command_finish(control_ask(recording, marks ? "mark" : "interval",
                                       words.items[words.count - 1], -1, ANSWER_SECONDS, &reply));
    }
    return status;
}

static const struct command interval = {
    .name = "interval",
    .group = GROUP_TIME_TRAVEL,
    .summary = "Start or stop an interval of `record --manual`, or label a position",
    .usage = "PID|NAME start|stop\n"
             "PID|NAME mark LABEL",
    .examples = "hindcast interval 4242 start\n"
                "hindcast interval 4242 mark 'health check failed'\n"
                "hindcast interval 4242 stop\n",
    .run = run,
};
REGISTER(commands, interval);
