// The commands that concern the session itself: q, .echo and .refresh.
#include <string.h>

#include "base/strings.h"
#include "cli/prompt/session.h"

static struct error *run_quit(struct session *session, const struct prompt_call *call)
{
    TRY(session_expect_end(session, call->arguments));
    session->quit = true;
    return NULL;
}

static const struct prompt_command quit_command = {
    .names = "q qd quit exit .detach",
    .group = PROMPT_SESSION,
    .usage = "q",
    .summary = "leave; a live process runs on",
    .run = run_quit,
};
REGISTER(prompt_commands, quit_command);

static struct error *run_echo(struct session *session, const struct prompt_call *call)
{
    const char *text = call->arguments;
    int length = (int)strlen(text);
    int quotes = length >= 2 && text[0] == '"' && text[length - 1] == '"';
    text_print(session->out, "%.*s\n", length - 2 * quotes, text + quotes);
    return NULL;
}

static const struct prompt_command echo_command = {
    .names = ".echo",
    .group = PROMPT_SESSION,
    .usage = ".echo TEXT",
    .summary = "print the text",
    .run = run_echo,
};
REGISTER(prompt_commands, echo_command);

static struct error *run_refresh(struct session *session, const struct prompt_call *call)
{
    TRY(session_expect_end(session, call->arguments));
    const struct target *target = session->evidence->target;
    if (!target->paused_ns)
        return error_new("this %s does not change: only a live process has new snapshots",
                         target->kind);
    TRY(error_wrap(session_reopen(session), "the old snapshot stays"));
    target = session->evidence->target;
    text_print(session->out, "New snapshot of %s thread%s; the process was paused for %s.\n",
               text_count(target->threads.count).string, plural(target->threads.count),
               text_duration(target->paused_ns).string);
    return NULL;
}

static const struct prompt_command refresh_command = {
    .names = ".refresh",
    .group = PROMPT_SESSION,
    .usage = ".refresh",
    .summary = "take a new snapshot of a live process",
    .details = "A live process is stopped only while its registers and stacks are copied.\n"
               "All other memory is read from the running process when you ask for it.\n",
    .run = run_refresh,
};
REGISTER(prompt_commands, refresh_command);
