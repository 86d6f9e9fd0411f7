// Preloaded into a recorder, which it kills at a ptrace call: DIE_AT of them after the first that
// has changed a thread's registers.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/ptrace.h>
#include <signal.h>
#include <stdlib.h>

long ptrace(long request, long tid, long address, long data)
{
    static long since = -1;
    const char *moment = getenv("DIE_AT");
    if (since >= 0 && moment && since++ == strtol(moment, NULL, 10))
        raise(SIGKILL);
    if (since < 0 && request == PTRACE_SETREGS)
        since = 0;
    long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "ptrace");
    return real(request, tid, address, data);
}
