#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/flags.h"
#include "cli/time/stop.h"
#include "record/control.h"
#include "report/text.h"

enum {
    USUAL_WAIT_SECONDS = 60
};

static struct error *await_end(const struct recording *recording, int connection, double seconds)
{
    DEFER(buffer_deinit) struct buffer reply = {0};
    struct error *err = control_receive(connection, seconds, &reply);
    if (!err) {
        struct text out = text_on(stdout);
        text_print(&out, "%s\n", buffer_text(&reply));
    } else if (err->number == ETIMEDOUT) {
        error_free(err);
        err =
            error_remedy(error_new("the recording of process %d has not ended yet", recording->pid),
                         "give --wait more time; a stop that has been asked for goes ahead anyway");
    }
    return err;
}

static int ask_each(const struct command *command, const char *verb, const char *which,
                    const char *wait)
{
    char *end = NULL;
    double seconds = wait ? strtod(wait, &end) : USUAL_WAIT_SECONDS;
    if (wait && (end == wait || *end || !(seconds == -1 || (seconds >= 0 && seconds < 1e9))))
        return command_misused(command, "--wait needs a number of seconds, or -1, not '%s'", wait);
    DEFER(vec_deinit) recording_vec recordings = {0};
    int status = command_finish(control_find(which, &recordings));
    if (!status && !recordings.count)
        command_say("nothing is being recorded");

    // All are asked first, so that they end together.
    SCOPED(free) int *connections = xcalloc(recordings.count + 1, sizeof *connections);
    for (size_t i = 0; i < recordings.count; i++) {
        connections[i] = -1;
        status |=
            command_finish(control_send(&recordings.items[i], verb, NULL, -1, &connections[i]));
    }
    uint64_t began = monotonic_ns();
    for (size_t i = 0; i < recordings.count; i++) {
        double left = seconds - (double)(monotonic_ns() - began) / 1e9;
        if (connections[i] >= 0 && seconds != 0)
            status |= command_finish(
                await_end(&recordings.items[i], connections[i], seconds < 0 ? -1 : MAX(left, 0)));
        close_scoped(&connections[i]);
    }
    return status;
}

int stop_recordings(const struct command *command, const char *which, const char *wait)
{
    return ask_each(command, "stop", which, wait);
}

int await_recordings(const struct command *command, const char *wait)
{
    return ask_each(command, "await", "all", wait);
}

static int run(const struct command *command, int argc, char **argv)
{
    const char *wait = NULL;
    const struct flag flags[] = {
        {"--wait", .alias = "-wait", .value = "SECONDS",
         .help = "how long to wait for the traces (default 60; 0: do not; -1: for ever)",
         .text = &wait},
        {0},
    };
    struct operands which = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &which);
    return stop_recordings(command, which.items[0], wait);
}

static const struct command stop = {
    .name = "stop",
    .group = GROUP_TIME_TRAVEL,
    .summary = "End recordings, and let the programs run on natively",
    .usage = "PID|NAME|all [--wait SECONDS]",
    .examples = "hindcast stop 4242\n"
                "hindcast stop redis-server\n",
    .run = run,
};
REGISTER(commands, stop);
