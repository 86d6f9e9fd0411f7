// A checkpoint is a sleeping copy of the puppet. Each time it is woken, a copy of it goes on.
#include <sched.h>
#include <sys/prctl.h>

#include "runtime/puppet/puppet.h"

enum {
    ENGINE_CHECK_NS = 1000000000
};

// Every copy is the engine's own child, and ends with it.
static long copy_self(void)
{
    long pid = SYS(clone, PUPPET_CLONE_FLAGS);
    if (!pid)
        SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static void report(long result)
{
    CONTROL->word[0] = result;
    request(REQUEST_COPIED);
}

void checkpoint_sleep(uint64_t slot)
{
    atomic_uint *wakes = &SHARED->wakes[slot % CHECKPOINT_SLOTS];
    for (unsigned served = 0;; served++) {
        while (atomic_load(wakes) == served) {
            if (!outside_alive())
                SYS(exit_group, 1);
            futex_sleep(wakes, served, ENGINE_CHECK_NS);
        }
        long pid = copy_self();
        if (pid <= 0)
            report(pid ? pid : SYS(getpid));
        if (!pid)
            return;
    }
}

void checkpoint_leave(uint64_t slot)
{
    long pid = copy_self();
    if (pid)
        report(pid);
    else
        checkpoint_sleep(slot);
}
