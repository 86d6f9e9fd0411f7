#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "target/live.h"

static struct error *no_such_process(int64_t pid)
{
    return error_remedy(error_new("no such process: %" PRId64, pid),
                        "check the id with `ps`; a process in a container has another id outside");
}

static struct error *already_traced(int64_t pid, int64_t tracer)
{
    SCOPED(close) int dir = proc_open(tracer);
    struct proc_status status = {.pid = tracer};
    struct proc_stat stat = {.name = "unknown"};
    if (proc_read_status(dir, 0, &status))
        proc_read_stat(dir, status.pid, &stat);
    return error_remedy(error_new("process %" PRId64 " is already traced by process %" PRId64
                                  " (%s)",
                                  pid, status.pid, stat.name),
                        "detach that tracer, or have it write a core and give Hindcast the core");
}

static int yama_scope(void)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    if (!proc_read(AT_FDCWD, 0, "/proc/sys/kernel/yama/ptrace_scope", &text))
        return 0;
    return (int)strtol(buffer_text(&text), NULL, 10);
}

static struct error *no_permission(int64_t pid, const struct proc_status *status)
{
    SCOPED(close) int own_dir = proc_open(getpid());
    struct proc_status own = {0};
    bool capable = proc_read_status(own_dir, 0, &own) && own.capabilities >> CAP_SYS_PTRACE & 1;
    int scope = yama_scope();
    const char *cause = "it is not dumpable or has more privileges, and we lack CAP_SYS_PTRACE";
    const char *remedy = "run Hindcast with sudo or CAP_SYS_PTRACE (in a container: "
                         "--cap-add SYS_PTRACE)";
    if (scope >= 3) {
        cause = "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot";
        remedy = "give Hindcast a core of the process instead";
    } else if (capable) {
        cause = "ptrace is refused in spite of CAP_SYS_PTRACE";
        remedy = "check seccomp, SELinux and AppArmor, or run Hindcast as root outside any "
                 "container or user namespace";
    } else if (status->uid != geteuid()) {
        cause = "it belongs to another user, and we lack CAP_SYS_PTRACE";
    } else if (scope) {
        cause = "kernel.yama.ptrace_scope restricts tracing, and we lack CAP_SYS_PTRACE";
        remedy = "run Hindcast with sudo or CAP_SYS_PTRACE, or allow tracing with "
                 "`sudo sysctl kernel.yama.ptrace_scope=0`";
    }
    return error_remedy(error_new("no permission to examine process %" PRId64 ": %s", pid, cause),
                        "%s", remedy);
}

struct error *live_ended(int64_t pid)
{
    return error_remedy(
        error_new("process %" PRId64
                  " ended, or began another program, while it was being examined",
                  pid),
        "try again; if it crashed, give Hindcast its core (see `coredumpctl list`)");
}

struct error *live_refusal(int dir, int64_t pid, int64_t tid, int error_number)
{
    struct proc_status status = {0};
    bool visible = proc_read_status(dir, tid, &status);
    if (status.tracer == gettid()) // an exec has given this id to a thread that we hold
        return live_ended(pid);
    if (status.tracer)
        return already_traced(pid, status.tracer);
    if (visible && error_number != ESRCH && error_number != ENOENT)
        return no_permission(pid, &status);
    return live_ended(pid);
}

bool live_is_32_bit(int dir)
{
    SCOPED(close) int fd = proc_open_file(dir, 0, "exe", O_RDONLY);
    unsigned char ident[EI_NIDENT];
    return fd >= 0 && fd_read_all(fd, ident, sizeof ident) && ident[EI_CLASS] == ELFCLASS32;
}

struct error *live_check(int dir, int64_t pid)
{
    struct proc_stat stat;
    struct proc_status status;
    if (!proc_read_status(dir, 0, &status) || !proc_read_stat(dir, pid, &stat)) {
        if (kill((pid_t)pid, 0) && errno == ESRCH)
            return no_such_process(pid);
        return error_remedy(error_new("process %" PRId64 " is not visible in /proc", pid),
                            "mount /proc, or run Hindcast with sudo if it is mounted with hidepid");
    }
    if (stat.is_kernel_thread)
        return error_remedy(error_new("%" PRId64 " (%s) is a kernel thread", pid, stat.name),
                            "read its stack with `sudo cat /proc/%" PRId64 "/stack`", pid);
    if (status.is_zombie && status.threads == 1)
        return error_remedy(
            error_new("process %" PRId64 " (%s) is a zombie: it has exited", pid, stat.name),
            "examine its parent, which has not collected it: "
            "`ps -o ppid= %" PRId64 "`",
            pid);
    if (pid == getpid())
        return error_remedy(error_new("process %" PRId64 " is Hindcast itself", pid),
                            "check the id with `ps`");
    if (status.tracer)
        return already_traced(pid, status.tracer);
    if (host_cpu == CPU_UNKNOWN || live_is_32_bit(dir))
        return error_remedy(error_new("process %" PRId64 " is a 32-bit program or one for another "
                                      "CPU; Hindcast reads x86-64 and AArch64",
                                      pid),
                            "pipe in gdb's listing: `gdb -p %" PRId64
                            " -batch -ex 'thread apply all bt' | hindcast why -`",
                            pid);
    return NULL;
}
