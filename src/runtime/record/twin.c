// The twin: see record/twin.h. It has no exit signal, so the program's own waits do not see it.
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "runtime/record/runtime.h"

enum {
    UNSHARE_DESCRIPTORS = 2,
    TWIN_CHECK_NS = 20000000,
};

int twin;

// It shares the descriptors and then drops them, so it never keeps a file open by itself.
void twin_fork(void)
{
    long result = SYS(clone, CLONE_FILES);
    if (result) {
        SHARED->twin = twin = result > 0 ? (int)result : 0;
        return;
    }
    SYS(close_range, 0, UINT32_MAX, UNSHARE_DESCRIPTORS);
    SYS(prctl, PR_SET_NAME, "hindcast-twin");
    while (outside_alive() && !SHARED->twin_released)
        futex_sleep(&SHARED->twin_released, 0, TWIN_CHECK_NS);
    SYS(exit_group, 0);
}

void twin_reap(void)
{
    if (twin && !SYS(wait4, twin, NULL, __WCLONE | WNOHANG)) {
        SYS(kill, twin, SIGKILL);
        while (SYS(wait4, twin, NULL, __WCLONE) == -EINTR)
            continue;
    }
    twin = 0;
}
