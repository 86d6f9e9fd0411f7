// Whether ptrace works at all, tried on a child of our own.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/checks/check.h"

// The name of the call that failed, with errno set; or NULL.
static const char *inspect(pid_t child)
{
    int status;
    if (ptrace(PTRACE_SEIZE, child, 0, 0) || ptrace(PTRACE_INTERRUPT, child, 0, 0))
        return "ptrace";
    if (waitpid(child, &status, __WALL) != child)
        return "waitpid";
    pid_t copy;
    struct iovec here = {&copy, sizeof copy}, there = {&child, sizeof child};
    return process_vm_readv(child, &here, 1, &there, 1, 0) < 0 ? "process_vm_readv" : NULL;
}

static void run_ptrace(struct check_result *result)
{
    int lifeline[2] = {-1, -1}; // the child ends when we do, however that happens
    pid_t child = pipe2(lifeline, O_CLOEXEC) ? -1 : fork();
    if (child == 0) {
        char byte;
        close(lifeline[1]);
        _exit(read(lifeline[0], &byte, 1) != 0);
    }
    const char *failed = child < 0 ? "fork" : inspect(child);
    if (failed) {
        check_report(result, CHECK_UNAVAILABLE, "cannot inspect a child of our own: %s: %s", failed,
                     strerror(errno));
        check_remedy(result,
                     child < 0 ? "raise the limits on processes and open files (`ulimit -a`)"
                               : "run with sudo, and not under a tracer; in a container, add "
                                 "--cap-add=SYS_PTRACE and allow the call in its seccomp profile");
    } else {
        check_report(result, CHECK_OK, "stopped a child of our own and read its memory");
    }
    if (child > 0) {
        kill(child, SIGKILL);
        waitpid(child, NULL, __WALL);
    }
    close_scoped(&lifeline[0]);
    close_scoped(&lifeline[1]);
}

static const struct doctor_check ptrace_check = {"ptrace", GROUP_DIAGNOSE, run_ptrace};
REGISTER(doctor_checks, ptrace_check);
