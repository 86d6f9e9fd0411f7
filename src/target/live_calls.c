// After a stop the kernel resumes most calls unnoticed. The exceptions (see signal(7)) fail with
// EINTR, or return after part of a transfer.
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/strings.h"
#include "target/live.h"

enum {
    // A repeated call's time-out starts over. Up to this length that passes for scheduling.
    HARMLESS_DELAY_MS = 100,
};

bool live_call_can_be_repeated(int64_t number)
{
    // Each has done nothing when it fails with EINTR. That is not so for all: close, ioctl.
    static const int64_t calls[] = {
#ifdef SYS_epoll_wait
        SYS_epoll_wait,
#endif
        SYS_epoll_pwait,  SYS_epoll_pwait2,   SYS_rt_sigtimedwait, SYS_semop,    SYS_semtimedop,
        SYS_io_getevents, SYS_io_uring_enter, SYS_accept,          SYS_accept4,  SYS_connect,
        SYS_read,         SYS_readv,          SYS_recvfrom,        SYS_recvmsg,  SYS_recvmmsg,
        SYS_write,        SYS_writev,         SYS_sendto,          SYS_sendmsg,  SYS_sendmmsg,
        SYS_sendfile,     SYS_splice,         SYS_preadv2,         SYS_pwritev2,
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (calls[i] == number)
            return true;
    return false;
}

// Only x86-64 keeps the first argument of a failed call, so only there is one repeated.
static bool wait_is_fragile(int64_t timeout_ms)
{
    return host_cpu != CPU_X86_64 || timeout_ms > HARMLESS_DELAY_MS;
}

static int64_t timeout_at(struct live *live, uint64_t address)
{
    struct timespec timeout;
    if (!address || !target_read(&live->target, address, &timeout, sizeof timeout))
        return -1;
    return timeout.tv_sec ? INT64_MAX : timeout.tv_nsec / 1000000;
}

bool live_call_is_long_transfer(const struct system_call *call)
{
    switch (call->known ? call->number : -1) {
    case SYS_write:
    case SYS_sendto:
        return call->args[2] > PIPE_BUF;
    case SYS_recvfrom:
        return call->args[3] & MSG_WAITALL;
    case SYS_recvmsg:
        return call->args[2] & MSG_WAITALL;
    case SYS_writev:
    case SYS_pwritev2:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_recvmmsg:
    case SYS_sendfile:
        return true;
    default:
        return false;
    }
}

// Only a pipe takes a small write whole or not at all. TCP and terminals take what fits, and wait.
static bool takes_parts(const struct live *live, int32_t fd)
{
    char path[64], link[16] = "";
    snprintf(path, sizeof path, "task/%d/fd/%d", (int)live->speaker, fd);
    return readlinkat(live->dir, path, link, sizeof link - 1) > 0 &&
           (string_starts(link, "socket:") || string_starts(link, "/dev/"));
}

bool live_call_can_fall_short(const struct live *live, const struct system_call *call)
{
    bool writes = call->known && (call->number == SYS_write || call->number == SYS_sendto);
    return live_call_is_long_transfer(call) ||
           (writes && call->args[2] > 1 && takes_parts(live, (int32_t)call->args[0]));
}

// A stop sends the file system's daemon an interrupt, on which it may fail any request with EINTR.
static bool awaits_fuse(const struct live *live, const struct thread *thread)
{
    switch (thread->call.known ? thread->call.number : -1) {
    case SYS_futex: // most threads are in these, and are spared the reading of one more file
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
        return false;
    default:
        return proc_sleeps_in(live->dir, thread->id, "request_wait_answer");
    }
}

bool live_stop_would_disturb(struct live *live, const struct thread *thread)
{
    const struct system_call *call = &thread->call;
    const uint64_t *args = call->args;
    if (live_call_can_fall_short(live, call) || awaits_fuse(live, thread))
        return true;
    switch (call->known ? call->number : -1) {
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
        return wait_is_fragile((int32_t)args[3]);
    case SYS_epoll_pwait2:
    case SYS_semtimedop:
        return wait_is_fragile(timeout_at(live, args[3]));
    case SYS_rt_sigtimedwait:
        return wait_is_fragile(timeout_at(live, args[2]));
    case SYS_io_getevents:
    case SYS_io_pgetevents:
        return args[1] > 1 || wait_is_fragile(timeout_at(live, args[4]));
    case SYS_io_uring_enter:
        return true;
    default:
        return call->known && live_call_can_be_repeated(call->number) && wait_is_fragile(-1);
    }
}
