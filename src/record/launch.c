// Starts a program under the recorder, and stands in for it towards the shell.
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/crew.h"
#include "record/job.h"

enum {
    EXEC_FAILED = 127
};

struct child {
    pid_t pid;
    int go, failure; // a byte on the first lets it exec; the second brings errno back
};

static struct error *fork_child(char **argv, struct child *out)
{
    int go[2], failure[2];
    if (pipe2(go, O_CLOEXEC) || pipe2(failure, O_CLOEXEC) || (out->pid = fork()) < 0)
        return error_errno("cannot start a process");
    if (!out->pid) {
        char byte;
        close(go[1]);
        if (fd_read_all(go[0], &byte, 1)) {
            execvp(argv[0], argv);
            (void)!fd_write_all(failure[1], &(int){errno}, sizeof(int));
        }
        _exit(EXEC_FAILED);
    }
    close(go[0]);
    close(failure[1]);
    out->go = go[1];
    out->failure = failure[0];
    return NULL;
}

static struct error *await_exec(const struct child *child, const char *program)
{
    int status;
    while (TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0)) > 0 && WIFSTOPPED(status)) {
        if (status >> 16 == PTRACE_EVENT_EXEC)
            return NULL;
        ptrace(PTRACE_CONT, child->pid, 0, status >> 16 ? 0 : WSTOPSIG(status));
    }
    int number = EINTR;
    (void)!fd_read_all(child->failure, &number, sizeof number);
    errno = number;
    return error_remedy(error_errno("cannot run %s", program),
                        "check its name and that it is executable");
}

// On failure, the program has not run a single instruction.
static struct error *start(struct recorder *recorder, const struct child *child, char **argv)
{
    TRY(tracee_seize(child->pid));
    if (!fd_write_all(child->go, "", 1))
        return error_errno("cannot start a process");
    TRY(await_exec(child, argv[0]));
    facts_write_start(recorder);
    struct tracee *thread = vec_push(&recorder->hold.threads, (struct tracee){.tid = child->pid});
    struct error *err = tracee_finish_exec(thread);
    thread->kill_on_release = true;
    recorder->filters_are_inherited = true;
    return error_wrap(err ? err : attach_start_held(recorder), "cannot record %s", argv[0]);
}

// A pipe's other end must see it close when the program closes it.
static void let_go_of_streams(void)
{
    SCOPED(close) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null > STDERR_FILENO) {
        dup2(null, STDIN_FILENO);
        dup2(null, STDOUT_FILENO);
    }
}

// The same for the others that we were started with. Our own would all close at an exec.
static void let_go_of_inherited_descriptors(void)
{
    DIR *all = opendir("/proc/self/fd");
    uint64_t fd;
    for (struct dirent *entry; all && (entry = readdir(all));)
        if (string_to_u64(entry->d_name, &fd) && fd > STDERR_FILENO && !fcntl((int)fd, F_GETFD))
            close((int)fd);
    if (all)
        closedir(all);
}

// Else a file of ours would take that number. The program still finds it closed.
static void occupy_closed_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_scoped(&fd);
}

static void collect(struct recorder *recorder)
{
    while (recorder->wait_status < 0 && waitpid(recorder->pid, &recorder->wait_status, 0) < 0 &&
           errno == EINTR)
        job_tend(recorder);
}

static void see_through(struct recorder *recorder, struct record_result *out)
{
    let_go_of_streams();
    if (!recorder->options.ready_file || !string_starts(recorder->options.ready_file, "/dev/"))
        let_go_of_inherited_descriptors();
    while (recorder_serve(recorder))
        job_tend(recorder);
    if (!recorder->end)
        collect(recorder);
    recorder_conclude(recorder);
    collect(recorder);
    int status = recorder->wait_status;
    out->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    crew_catch_interrupts(); // children may outlive it
    out->trace_failed = !crew_wait(recorder->crew);
}

struct error *record_launch(const struct record_options *options, char **argv,
                            struct record_result *out)
{
    struct child child = {0};
    occupy_closed_streams();
    TRY(fork_child(argv, &child));
    job_catch_signals();
    DEFER(crew_deinit) struct crew crew;
    crew_init(&crew, options);
    struct recorder recorder;
    struct error *err =
        recorder_init(&recorder, &crew, &(struct subject){child.pid, "launch", argv, true});
    if (!err)
        err = start(&recorder, &child, argv);
    close(child.go);
    close(child.failure);
    if (!err) {
        see_through(&recorder, out);
    } else {
        SYS(pidfd_send_signal, recorder.pidfd, SIGKILL);
        waitpid(child.pid, NULL, 0);
        recorder_discard(&recorder);
    }
    recorder_deinit(&recorder);
    return err;
}
