#include "locks/d/subject.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "locks/d/names.h"
#include "target/proc.h"

enum {
    GRACE_NS = 2000000000
}; // between SIGTERM and SIGKILL

// Cuts the next word out of *rest, in place. NULL if a quote is left open.
static char *next_word(char **rest)
{
    char *word = *rest, *to = word, *from = word, quote = '\0';
    for (; *from && (quote || !strchr(" \t\n", *from)); from++) {
        if (quote ? *from == quote : *from == '"' || *from == '\'')
            quote = quote ? '\0' : *from;
        else if (*from == '\\' && from[1] && quote != '\'')
            *to++ = *++from;
        else
            *to++ = *from;
    }
    *rest = from + (*from != '\0');
    *to = '\0';
    return quote ? NULL : word;
}

struct error *d_subject_prepare(struct d_subject *subject, struct arena *arena, const char *command)
{
    char **words = arena_alloc(arena, strlen(command) + 1, sizeof *words), **next = words;
    for (char *rest = arena_strdup(arena, command); *(rest += strspn(rest, " \t\n"));)
        if (!(*next++ = next_word(&rest)))
            return error_new("the command of -c has an open quote: %s", command);
    if (!words[0])
        return error_new("the command of -c is empty");
    TRY(launch_prepare(words, false, &subject->launch));
    subject->pid = subject->launch.pid;
    return NULL;
}

struct error *d_subject_find(struct d_subject *subject, uint64_t pid)
{
    struct proc_status status;
    SCOPED(close) int named = pid && pid <= INT32_MAX ? proc_open((int64_t)pid) : -1;
    if (named < 0 || !proc_read_status(named, 0, &status))
        return error_remedy(error_new("there is no process %" PRIu64, pid), "check the id with ps");
    subject->pid = (pid_t)status.pid; // the user may have named one of its threads
    subject->folder = proc_open(status.pid);
    return NULL;
}

struct error *d_subject_start(struct d_subject *subject, struct d_program *program)
{
    if (subject->pid && program->uses_user_stacks)
        d_names_remember(program->names, subject->pid);
    if (!subject->launch.pid)
        return NULL;
    // To read its mappings as it exits. If this is refused, a short-lived command loses its names.
    if (program->uses_user_stacks)
        ptrace(PTRACE_SEIZE, subject->pid, NULL, PTRACE_O_TRACEEXIT);
    subject->started = true;
    return launch_release(&subject->launch);
}

// `names` may be NULL.
static bool reap(struct d_subject *subject, struct d_names *names)
{
    int status;
    pid_t changed;
    while (!subject->ended && (changed = waitpid(subject->pid, &status, WNOHANG))) {
        subject->ended = changed < 0 || !WIFSTOPPED(status);
        if (subject->ended)
            break;
        int event = status >> 16;
        if (event == PTRACE_EVENT_EXIT && names)
            d_names_remember(names, subject->pid);
        bool is_job_stop = event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP;
        ptrace(is_job_stop ? PTRACE_LISTEN : PTRACE_CONT, subject->pid, NULL,
               (long)(event ? 0 : WSTOPSIG(status)));
    }
    return subject->ended;
}

bool d_subject_has_ended(struct d_subject *subject, struct d_program *program)
{
    struct proc_status status;
    if (subject->launch.pid)
        return reap(subject, program->names);
    return subject->pid && (!proc_read_status(subject->folder, 0, &status) ||
                            (status.is_zombie && status.threads <= 1));
}

static bool signal_and_wait(struct d_subject *subject, int signal)
{
    uint64_t deadline = monotonic_ns() + GRACE_NS;
    kill(subject->pid, signal);
    while (!reap(subject, NULL) && monotonic_ns() < deadline)
        usleep(1000);
    return subject->ended;
}

void d_subject_close(struct d_subject *subject)
{
    if (subject->started && !reap(subject, NULL) && !signal_and_wait(subject, SIGTERM))
        signal_and_wait(subject, SIGKILL);
    if (subject->pid && !subject->launch.pid)
        close(subject->folder);
    launch_close(&subject->launch);
}
