// What an interruption does to a system call. The recorder and the runtime both need this to hide
// their own interruptions. `cpu` holds the call's arguments.
#pragma once

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>

#include "base/common.h"
#include "runtime/abi.h"
#include "runtime/sys.h"

enum {
    SYSCALL_SIZE = 2, // of the instruction
    NS_PER_MS = 1000000,
    NS_PER_SECOND = 1000000000,
};

static inline enum gpr argument_register(unsigned index)
{
    static const uint8_t registers[] = {RDI, RSI, RDX, R10, R8, R9};
    return (enum gpr)registers[index];
}

struct timeout_argument {
    enum {
        TIMEOUT_NONE,
        TIMEOUT_MILLISECONDS,
        TIMEOUT_TIMESPEC
    } form;
    unsigned index;
};

// The time-out that would start over if the call were made again. Absolute ones do not, nor do
// those that the kernel counts down in the program's memory.
static inline struct timeout_argument timeout_of(long number, const struct cpu_state *cpu)
{
    const uint64_t *gpr = cpu->gpr;
    bool relative = true;
    unsigned index = 3;
    switch (number) {
    case SYS_poll:
        return (struct timeout_argument){(int)gpr[RDX] > 0 ? TIMEOUT_MILLISECONDS : TIMEOUT_NONE,
                                         2};
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
        return (struct timeout_argument){(int)gpr[R10] > 0 ? TIMEOUT_MILLISECONDS : TIMEOUT_NONE,
                                         3};
    case SYS_nanosleep:
        relative = gpr[RDI] != gpr[RSI];
        index = 0;
        break;
    case SYS_clock_nanosleep:
        relative = !(gpr[RSI] & TIMER_ABSTIME) && gpr[RDX] != gpr[R10] && (int)gpr[RDI] >= 0 &&
                   (int)gpr[RDI] != CLOCK_PROCESS_CPUTIME_ID;
        index = 2;
        break;
    case SYS_futex:
        relative = ((int)gpr[RSI] & FUTEX_CMD_MASK) == FUTEX_WAIT;
        break;
    case SYS_rt_sigtimedwait:
        index = 2;
        break;
    case SYS_epoll_pwait2:
    case SYS_semtimedop:
        break;
    default:
        relative = false;
    }
    relative = relative && gpr[argument_register(index)];
    return (struct timeout_argument){relative ? TIMEOUT_TIMESPEC : TIMEOUT_NONE, index};
}

static inline uint64_t milliseconds_left(uint64_t argument, uint64_t waited_ns)
{
    uint64_t whole = (uint32_t)argument, waited = waited_ns / NS_PER_MS;
    return whole > waited ? whole - waited : 0;
}

static inline struct timespec time_left(struct timespec whole, uint64_t waited_ns)
{
    struct timespec left = {whole.tv_sec - (time_t)(waited_ns / NS_PER_SECOND),
                            whole.tv_nsec - (long)(waited_ns % NS_PER_SECOND)};
    if (left.tv_nsec < 0) {
        left.tv_nsec += NS_PER_SECOND;
        left.tv_sec--;
    }
    return left.tv_sec < 0 ? (struct timespec){0} : left;
}

// The option that limits its wait if its first argument is a socket; or 0.
static inline int socket_timeout_of(long number)
{
    switch (number) {
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_accept:
    case SYS_accept4:
        return SO_RCVTIMEO;
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_sendfile:
        return SO_SNDTIMEO;
    default:
        return 0;
    }
}

// Takes up to `*done` bytes off the front of a buffer, and off `*done`. False if none are left.
static inline bool vector_skip(struct iovec *part, uint64_t *done)
{
    uint64_t skipped = MIN(*done, part->iov_len);
    *done -= skipped;
    *part = (struct iovec){(char *)part->iov_base + skipped, part->iov_len - skipped};
    return part->iov_len;
}

// 0 for none, or one too long for poll.
static inline uint64_t socket_timeout_ms(struct timeval whole)
{
    return whole.tv_sec >= INT32_MAX / 1000 ? 0
                                            : whole.tv_sec * 1000 + (whole.tv_usec + 999) / 1000;
}

// Only the runtime's code can keep a socket's time-out, and so has to stay in the process. That is
// not worth it for one delay within the kernel's own rounding, which is up to an eighth.
static inline bool socket_timeout_is_kept(uint64_t whole_ms, uint64_t waited_ns, bool will_return)
{
    return whole_ms && (will_return || waited_ns / NS_PER_MS > whole_ms / 16);
}

// Whether a signal handler makes it fail with EINTR in spite of SA_RESTART; see signal(7).
static inline bool call_never_restarts(long number, const struct cpu_state *cpu)
{
    switch (number) {
    case SYS_pause:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait:
    case SYS_poll:
    case SYS_ppoll:
    case SYS_select:
    case SYS_pselect6:
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_msgrcv:
    case SYS_msgsnd:
    case SYS_semop:
    case SYS_semtimedop:
        return true;
    case SYS_futex:
        return cpu->gpr[R10] && (((int)cpu->gpr[RSI] & FUTEX_CMD_MASK) == FUTEX_WAIT ||
                                 ((int)cpu->gpr[RSI] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET);
    default:
        return false;
    }
}

// Whether it waits for all of its bytes, but returns a part when interrupted.
static inline bool call_transfers_all(long number, const struct cpu_state *cpu)
{
    switch (number) {
    case SYS_write:
    case SYS_writev:
    case SYS_getrandom:
    case SYS_sendfile:
    case SYS_splice:
        return true;
    case SYS_pwritev2:
        return cpu->gpr[R10] == UINT64_MAX && !(cpu->gpr[R9] & RWF_NOWAIT);
    case SYS_recvmmsg:
        return !(cpu->gpr[R10] & (MSG_WAITFORONE | MSG_DONTWAIT | MSG_ERRQUEUE));
    case SYS_recvmsg:
        return (cpu->gpr[RDX] & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT)) == MSG_WAITALL;
    case SYS_sendmmsg: // which counts messages
    case SYS_sendto:
        return !(cpu->gpr[R10] & MSG_DONTWAIT);
    case SYS_sendmsg:
        return !(cpu->gpr[RDX] & MSG_DONTWAIT);
    case SYS_recvfrom:
        return (cpu->gpr[R10] & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT)) == MSG_WAITALL;
    default:
        return false;
    }
}
