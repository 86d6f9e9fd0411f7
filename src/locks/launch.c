#include "locks/launch.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

enum {
    EXIT_NOT_RUN = 127
};

static _Noreturn void run_child(char *const *argv, bool output_to_stderr, int gate)
{
    char go;
    if (fd_read_all(gate, &go, sizeof go)) {
        if (output_to_stderr)
            dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(argv[0], argv);
        int number = errno;
        send(gate, &number, sizeof number, MSG_NOSIGNAL);
    }
    _exit(EXIT_NOT_RUN);
}

struct error *launch_prepare(char *const *argv, bool output_to_stderr, struct launch *out)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_errno("cannot start %s", argv[0]);
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        run_child(argv, output_to_stderr, ends[1]);
    }
    struct error *err = pid < 0 ? error_errno("cannot start %s", argv[0]) : NULL;
    close(ends[1]);
    if (err)
        close(ends[0]);
    else
        *out = (struct launch){argv[0], pid, ends[0]};
    return err;
}

struct error *launch_release(struct launch *launch)
{
    int number;
    if (send(launch->gate, "", 1, MSG_NOSIGNAL) != 1)
        return error_errno("cannot start %s", launch->name);
    if (fd_read_all(launch->gate, &number, sizeof number)) {
        errno = number;
        return error_remedy(error_errno("cannot run %s", launch->name),
                            "check its path, and that it is executable");
    }
    close(launch->gate);
    launch->gate = -1;
    return NULL;
}

void launch_close(struct launch *launch)
{
    if (launch->pid && launch->gate >= 0) {
        close(launch->gate);
        waitpid(launch->pid, NULL, 0);
    }
    *launch = (struct launch){0};
}
