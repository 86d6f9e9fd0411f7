// Follows the process through exec. It is under ptrace only from just before the call until the
// new program has its runtime, so a debugger or a set-user-id child is never in our way.
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "record/intervals.h"
#include "target/proc.h"

enum {
    EXEC_CHECK_NS = 200000
};

static pid_t outer_tid(const struct recorder *recorder, pid_t inner)
{
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(recorder->dir, &tids);
    vec_each (tid, &tids) {
        struct proc_status status;
        if (proc_read_status(recorder->dir, (int64_t)*tid, &status) &&
            (status.inner_id ? status.inner_id : (int64_t)*tid) == inner)
            return (pid_t)*tid;
    }
    return 0;
}

static void start_next_image(struct recorder *recorder)
{
    struct tracee thread = {.tid = recorder->pid}; // exec gives the thread the process's id
    recorder_drop_image(recorder);
    recorder->ran_natively = recorder->program_noted = false;
    intervals_note_exec(recorder->intervals);
    SCOPED(error_free) struct error *err = tracee_finish_exec(&thread);
    if (err || recorder->end)
        tracee_release(&thread);
    else
        err = inject_runtime(recorder, &thread, 1);
    if (err)
        recorder_stop(recorder, "the program that it runs next cannot be recorded: %s",
                      err->message);
}

static int signal_to_pass_on(int status)
{
    return status >> 16 ? 0 : WSTOPSIG(status);
}

static void let_go(struct recorder *recorder, pid_t tid)
{
    int status;
    ptrace(PTRACE_INTERRUPT, tid, 0, 0);
    if (TEMP_FAILURE_RETRY(waitpid(tid, &status, __WALL)) < 0)
        return;
    if (WIFSTOPPED(status))
        ptrace(PTRACE_DETACH, tid, 0, signal_to_pass_on(status));
    else if (tid == recorder->pid)
        recorder->wait_status = status;
}

void follow_exec(struct recorder *recorder, pid_t inner_tid)
{
    struct home *home = recorder->image->home;
    pid_t tid = outer_tid(recorder, inner_tid);
    SCOPED(error_free) struct error *err = tracee_seize(tid);
    home->control->word[0] = !err;
    home_answer(home);
    while (!err) {
        int status;
        pid_t changed = waitpid(-1, &status, __WALL | __WNOTHREAD | WNOHANG);
        if (changed < 0)
            return;
        if (!changed && home_wait(home, EXEC_CHECK_NS)) { // the call has failed
            let_go(recorder, tid);
            home_answer(home);
            return;
        }
        if (!changed)
            continue;
        if (!WIFSTOPPED(status)) {
            if (changed != recorder->pid)
                continue;
            recorder->wait_status = status;
            return;
        }
        if (status >> 16 == PTRACE_EVENT_EXEC) {
            start_next_image(recorder);
            return;
        }
        ptrace(PTRACE_CONT, changed, 0, signal_to_pass_on(status));
    }
}
