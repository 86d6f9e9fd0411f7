// !analyze and threads: the reports of `hindcast why` and `hindcast threads`.
#include "cli/prompt/session.h"
#include "cli/prompt/words.h"
#include "cli/why.h"

enum {
    FRESH_NS = 1000 * 1000 * 1000
};

// The analyses compare a live process's stacks with what it does now, so old stacks would mislead.
static void renew_old_snapshot(struct session *session)
{
    if (!session->evidence->target->paused_ns || monotonic_ns() - session->opened_ns < FRESH_NS)
        return;
    SCOPED(error_free) struct error *err = session_execute(session, ".refresh", session->out);
    if (err)
        text_error(session->out, "", err);
}

static struct error *report(struct session *session, const char *text, bool with_sections)
{
    SCOPED(rules_destroy) struct rules *rules = rules_create();
    struct why_options options = {.with_sections = with_sections};
    while (*text) {
        if (take_word(&text, "--all")) {
            options.all = true;
        } else if (take_word(&text, "--rules") && *text) {
            SCOPED(free) char *path = xasprintf("%.*s", (int)strcspn(text, " \t"), text);
            TRY(rules_add_file(rules, path));
            text = skip_spaces(text + strlen(path));
        } else if (!take_word(&text, "-v") && !take_word(&text, "-hang")) {
            return session_error_at(session, text, "expected --all or --rules FILE");
        }
    }
    renew_old_snapshot(session);
    bool found;
    return why_print(session->evidence, rules, &options, session->out, &found);
}

static struct error *run_analyze(struct session *session, const struct prompt_call *call)
{
    return report(session, call->arguments, true);
}

static const struct prompt_command analyze_command = {
    .names = "!analyze !why",
    .group = PROMPT_ANALYSIS,
    .usage = "!analyze, why [--all]",
    .summary = "run every analysis that applies and lead with the cause",
    .details = "It takes the options of `threads`. WinDbg's -v and -hang change nothing.\n"
               "The report names threads by OS id; switch to one with ~~[0nID]s.\n",
    .run = run_analyze,
};
REGISTER(prompt_commands, analyze_command);

static struct error *run_triage(struct session *session, const struct prompt_call *call)
{
    return report(session, call->arguments, false);
}

// Without the !, which is the .NET command that lists managed threads.
static const struct prompt_command triage_command = {
    .names = "threads",
    .group = PROMPT_ANALYSIS,
    .usage = "threads [--all]",
    .summary = "fold idle threads, group the rest and find wait chains",
    .details = "  --all         show every thread and frame\n"
               "  --rules FILE  add the idle rules in FILE\n",
    .run = run_triage,
};
REGISTER(prompt_commands, triage_command);
