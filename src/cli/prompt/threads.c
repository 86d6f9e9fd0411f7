// ~, which lists and chooses threads and runs commands on them, and .ecxr.
#include <errno.h>
#include <inttypes.h>

#include "base/strings.h"
#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

struct selection {
    size_t first, count;
    bool all;
};

static struct error *crashed_thread(const struct target *target, size_t *index)
{
    if (!target->crash.happened || target->crash.thread >= target->threads.count)
        return error_new("no thread of this %s has crashed", target->kind);
    *index = target->crash.thread;
    return NULL;
}

static size_t thread_with_id(const struct target *target, uint64_t id)
{
    vec_each (thread, &target->threads)
        if (id && (uint64_t)thread->id == id)
            return (size_t)(thread - target->threads.items);
    return NO_THREAD;
}

static struct error *take_id(struct session *session, const char **cursor, size_t *index)
{
    const struct target *target = session->evidence->target;
    const char *start = *cursor;
    uint64_t id;
    TRY(masm_take(session, cursor, &id));
    if (!take_word(cursor, "]"))
        return session_error_at(session, *cursor, "expected ]");
    if ((*index = thread_with_id(target, id)) != NO_THREAD)
        return NULL;
    struct error *err = session_error_at(session, start, "no thread has the id 0x%" PRIx64, id);
    uint64_t decimal = strtoull(start, NULL, 10);
    if (thread_with_id(target, decimal) != NO_THREAD)
        return error_remedy(err, "numbers are hexadecimal; write ~~[0n%" PRIu64 "]", decimal);
    return error_remedy(err, "`~` lists the threads");
}

static struct error *take_selection(struct session *session, const char **cursor,
                                    struct selection *out)
{
    const struct target *target = session->evidence->target;
    const char *start = *cursor;
    *out = (struct selection){.first = session->thread, .count = 1};
    if (!*start || take_word(cursor, "*")) {
        *out = (struct selection){0, target->threads.count, true};
    } else if (take_word(cursor, "#")) {
        TRY(crashed_thread(target, &out->first));
    } else if (take_word(cursor, "~[")) {
        TRY(take_id(session, cursor, &out->first));
    } else if (isdigit((unsigned char)*start)) {
        char *end;
        out->first = strtoull(start, &end, 10);
        *cursor = skip_spaces(end);
        if (out->first >= target->threads.count)
            return error_remedy(session_error_at(session, start, "no such thread"),
                                "they are numbered 0 to %zu; for an OS id, write ~~[0nID]",
                                target->threads.count - 1);
    } else {
        take_word(cursor, ".");
    }
    return NULL;
}

// Leaves the current thread as it was, unless the commands change the target.
static struct error *run_on_thread(struct session *session, size_t index, const char *commands)
{
    size_t thread = session->thread, frame = session->frame;
    uint64_t generation = session->generation;
    session_select_thread(session, index);
    struct error *err = session_execute(session, commands, session->out);
    if (generation == session->generation) {
        session_select_thread(session, thread);
        session->frame = frame;
    }
    return err;
}

static struct error *run_on_all(struct session *session, const char *commands)
{
    size_t count = session->evidence->target->threads.count, failures = 0;
    uint64_t generation = session->generation;
    for (size_t i = 0; i < count && generation == session->generation && !session->quit; i++) {
        text_print(session->out, "\n");
        layout_thread(session, i);
        SCOPED(error_free) struct error *err = run_on_thread(session, i, commands);
        if (err && (err->number == EINVAL || err->number == EINTR))
            return TAKE(err);
        if (err)
            text_error(session->out, "", err);
        failures += err != NULL;
    }
    return failures ? error_new("the command failed for %zu of %zu threads", failures, count)
                    : NULL;
}

static void switch_to(struct session *session, size_t index)
{
    session_select_thread(session, index);
    layout_current_site(session);
}

static struct error *run_threads(struct session *session, const struct prompt_call *call)
{
    const struct thread *current;
    TRY(session_need_thread(session, &current));
    const char *text = call->arguments;
    struct selection chosen;
    TRY(take_selection(session, &text, &chosen));
    if (!*text) {
        for (size_t i = 0; i < chosen.count; i++) {
            TRY(session_check_interrupt(session));
            layout_thread(session, chosen.first + i);
        }
        return NULL;
    }
    if (take_word(&text, "s")) {
        if (chosen.all)
            return session_error_at(session, call->arguments, "choose one thread");
        TRY(session_expect_end(session, text));
        switch_to(session, chosen.first);
        return NULL;
    }
    if (take_word(&text, "e") && !*text)
        return session_error_at(session, text, "expected a command");
    return chosen.all ? run_on_all(session, text) : run_on_thread(session, chosen.first, text);
}

static bool is_execute_form(const char *arguments)
{
    if (string_starts(arguments, "~["))
        arguments += strcspn(arguments, "];");
    arguments += strspn(arguments, "]*.#0123456789");
    return take_word(&arguments, "e");
}

static const struct prompt_command threads_command = {
    .names = "~",
    .group = PROMPT_THREADS,
    .usage = "~, ~Ns, ~*k, ~*e COMMANDS",
    .summary = "list threads, switch to one, run commands on some",
    .details = "After the ~ comes a choice of threads:\n"
               "  N       the thread with that number in the list (decimal)\n"
               "  ~[ID]   the thread with that OS id (hexadecimal, or 0n and decimal)\n"
               "  * . #   all threads, the current one, the one that crashed\n"
               "Then nothing to list them, s to switch, a command such as k or r, or e and\n"
               "several commands, which reach to the end of the line.\n",
    .takes_line = is_execute_form,
    .run = run_threads,
};
REGISTER(prompt_commands, threads_command);

static struct error *run_crash_context(struct session *session, const struct prompt_call *call)
{
    const struct target *target = session->evidence->target;
    size_t index = 0;
    TRY(session_expect_end(session, call->arguments));
    TRY(crashed_thread(target, &index));
    if (target->threads.items[index].registers.known)
        layout_registers(session, &target->threads.items[index].registers);
    switch_to(session, index);
    return NULL;
}

static const struct prompt_command crash_context_command = {
    .names = ".ecxr",
    .group = PROMPT_THREADS,
    .usage = ".ecxr",
    .summary = "switch to the thread that crashed",
    .run = run_crash_context,
};
REGISTER(prompt_commands, crash_context_command);
