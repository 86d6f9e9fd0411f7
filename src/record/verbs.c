// What every recorder answers on its control socket.
#include <unistd.h>

#include "record/living.h"
#include "record/recorder.h"
#include "target/proc.h"

static void names(struct recorder *recorder, struct control_request *request)
{
    struct proc_stat stat = {0};
    char program[4096] = "";
    DEFER(buffer_deinit) struct buffer arguments = {0};
    proc_read_stat(recorder->dir, 0, &stat);
    proc_read(recorder->dir, living_thread(recorder->dir), "cmdline", &arguments);
    SCOPED(close) int dir = living_dir(recorder->dir);
    (void)!readlinkat(dir, "exe", program, sizeof program - 1);
    control_reply(request, "%s\n%s\n%s", stat.name, program, buffer_text(&arguments));
}
static const struct control_verb names_verb = {"names", .run = names};
REGISTER(control_verbs, names_verb);

// This and the next are answered once the trace is whole.
static void await(struct recorder *recorder, struct control_request *request)
{
    vec_push(&recorder->stoppers, *request);
}
static const struct control_verb await_verb = {"await", .run = await};
REGISTER(control_verbs, await_verb);

static void stop(struct recorder *recorder, struct control_request *request)
{
    await(recorder, request);
    recorder->stopped_on_request |= !recorder->end;
    recorder_stop(recorder, "it was asked to stop");
}
static const struct control_verb stop_verb = {"stop", .run = stop};
REGISTER(control_verbs, stop_verb);
