#include "record/own_filters.h"

#include <errno.h>
#include <linux/filter.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/sys.h"

struct progress {
    bool is_armed;
    size_t survived;
};

// With no listener, this answer makes a call fail unmade. Of all filters' answers the harshest
// counts, and killing is harsher.
static bool disarm_calls(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    return !SYS(prctl, PR_SET_NO_NEW_PRIVS, 1) &&
           !SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) && SYS(getpid) == -ENOSYS;
}

_Noreturn static void try_calls(const call_vec *calls, volatile struct progress *progress)
{
    uint64_t all = UINT64_MAX; // so that no handler of ours meets a SIGSYS
    SYS(rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    progress->is_armed = !SYS(prctl, PR_SET_DUMPABLE, 0) && disarm_calls();
    for (; progress->is_armed && progress->survived < calls->count; progress->survived++) {
        const struct seccomp_data *call = &calls->items[progress->survived];
        raw_syscall(call->nr, (long)call->args[0], (long)call->args[1], (long)call->args[2],
                    (long)call->args[3], (long)call->args[4], (long)call->args[5]);
    }
    _exit(0);
}

void own_filters_find_fatal(const call_vec *calls, call_vec *fatal)
{
    struct progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED)
        return;
    while (progress->survived < calls->count) {
        progress->is_armed = false;
        pid_t child = fork();
        if (!child)
            try_calls(calls, progress);
        int status = 0;
        if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ||
            !progress->is_armed || !WIFSIGNALED(status) || WTERMSIG(status) != SIGSYS ||
            progress->survived >= calls->count)
            break;
        vec_push(fatal, calls->items[progress->survived++]);
    }
    munmap(progress, sizeof *progress);
}
