// Lets a system call read volatile memory, which is closed at the program's own addresses.
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "runtime/record/calls.h"

enum {
    MOST_IOVECS = 1024,
    LARGEST_COPY = 1 << 30,
};

// A buffer that is not all in one mapping has no single other address, so it is copied.
static void *reach_buffer(struct thread *t, const void *buffer, uint64_t size)
{
    uint64_t start = (uint64_t)buffer, last = start + size - 1;
    bool in_one = !volatile_next(start, start + size) ||
                  (volatile_at(start) && reachable(last) - reachable(start) == size - 1);
    void *copy = in_one || size > LARGEST_COPY ? NULL : scratch_take(t, size);
    return copy && guest_read(copy, start, size) ? copy : (void *)reachable(start);
}

static void *copy_of(struct thread *t, uint64_t address, uint64_t size)
{
    void *copy = scratch_take(t, size);
    return copy && guest_read(copy, address, size) ? copy : NULL;
}

static struct iovec *reach_iovecs(struct thread *t, uint64_t address, uint64_t count)
{
    struct iovec *copy = count <= MOST_IOVECS ? copy_of(t, address, count * sizeof *copy) : NULL;
    for (size_t i = 0; copy && i < count; i++)
        copy[i].iov_base = reach_buffer(t, copy[i].iov_base, copy[i].iov_len);
    return copy ? copy : (struct iovec *)address;
}

static uint64_t reach_message(struct thread *t, uint64_t address)
{
    struct msghdr *message = copy_of(t, address, sizeof *message);
    if (!message)
        return address;
    message->msg_name = reach_buffer(t, message->msg_name, message->msg_namelen);
    message->msg_iov = reach_iovecs(t, (uint64_t)message->msg_iov, message->msg_iovlen);
    message->msg_control = reach_buffer(t, message->msg_control, message->msg_controllen);
    return (uint64_t)message;
}

static uint64_t reach_strings(struct thread *t, uint64_t address)
{
    size_t count = 0;
    for (uint64_t string = 1; string; count++)
        if (!guest_read(&string, address + count * sizeof string, sizeof string))
            return address;
    uint64_t *copy = copy_of(t, address, count * sizeof *copy);
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = reachable(copy[i]);
    return copy ? (uint64_t)copy : address;
}

static uint64_t reach_waiters(struct thread *t, uint64_t address, uint32_t count)
{
    struct futex_waitv *copy =
        count <= FUTEX_WAITV_MAX ? copy_of(t, address, count * sizeof *copy) : NULL;
    for (size_t i = 0; copy && i < count; i++)
        copy[i].uaddr = reachable(copy[i].uaddr);
    return copy ? (uint64_t)copy : address;
}

// A bit for each argument that may look like an address of ours without being one.
static unsigned numbers_among_arguments(const struct call *call)
{
    switch (call->number) {
    case SYS_lseek:
    case SYS_ftruncate:
    case SYS_fallocate:
    case SYS_fadvise64:
    case SYS_readahead:
    case SYS_sync_file_range:
    case SYS_tee:
    case SYS_eventfd:
    case SYS_eventfd2:
    case SYS_shmget:
    case SYS_semget:
    case SYS_msgget:
    case SYS_unshare:
    case SYS_setns:
        return ~0U;
    case SYS_truncate:
    case SYS_getrandom:
    case SYS_madvise:
    case SYS_msync:
    case SYS_mlock:
    case SYS_mlock2:
    case SYS_munlock:
        return ~1U;
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_preadv2:
    case SYS_pwritev2:
        return ~(1U << 1);
    case SYS_ioctl:
    case SYS_sendfile:
        return ~(1U << 2);
    case SYS_splice:
    case SYS_copy_file_range:
        return 1 << 4;
    case SYS_futex:
        return 1 << 2 | 1 << 5;
    case SYS_ptrace: // the other process's address, and a word to be put there
        return 1 << 2 | (call->args[0] - PTRACE_POKETEXT <= 2) << 3;
    default:
        return 0;
    }
}

void inputs_reach(struct thread *t, struct call *call)
{
    uint64_t *args = call->args;
    switch (call->number) {
    case SYS_write:
    case SYS_pwrite64:
    case SYS_sendto:
        args[1] = (uint64_t)reach_buffer(t, (void *)args[1], args[2]);
        break;
    case SYS_writev:
    case SYS_pwritev:
    case SYS_pwritev2:
    case SYS_vmsplice:
        args[1] = (uint64_t)reach_iovecs(t, args[1], args[2]);
        break;
    case SYS_process_vm_readv:
    case SYS_process_vm_writev:
        if (call->number == SYS_process_vm_writev)
            args[1] = (uint64_t)reach_iovecs(t, args[1], args[2]);
        if (!SYS(tgkill, SYS(getpid), args[0], 0))
            args[3] = (uint64_t)reach_iovecs(t, args[3], args[4]);
        break;
    case SYS_futex_waitv:
        args[0] = reach_waiters(t, args[0], (uint32_t)args[1]);
        break;
    case SYS_sendmsg:
        args[1] = reach_message(t, args[1]);
        break;
    case SYS_execve:
    case SYS_execveat:
        for (unsigned i = 1 + (call->number == SYS_execveat), end = i + 2; i < end; i++)
            args[i] = reach_strings(t, args[i]);
        break;
    default:
        break;
    }
    unsigned numbers = numbers_among_arguments(call);
    for (unsigned i = 0; i < COUNT_OF(call->args); i++)
        if (!(numbers >> i & 1))
            args[i] = reachable(args[i]);
}
