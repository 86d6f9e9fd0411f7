#include "record/transfers.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>

#include "base/strings.h"
#include "runtime/sys.h"
#include "target/proc.h"

static uint64_t size_of_vectors(const struct tracee *thread, uint64_t address, uint64_t count)
{
    uint64_t size = 0;
    struct iovec part;
    for (uint64_t i = 0; i < MIN(count, IOV_MAX); i++)
        if (tracee_read(thread, address + i * sizeof part, &part, sizeof part))
            size += part.iov_len;
    return size;
}

static uint64_t size_of_message(const struct tracee *thread, uint64_t address)
{
    struct msghdr message = {0};
    tracee_read(thread, address, &message, sizeof message);
    return size_of_vectors(thread, (uint64_t)message.msg_iov, message.msg_iovlen);
}

static bool last_message_is_partial(const struct tracee *thread)
{
    const struct thread_start *start = &thread->start;
    uint64_t last = start->cpu.gpr[RSI] + (start->transferred - 1) * sizeof(struct mmsghdr);
    uint32_t sent;
    return start->cpu.gpr[RAX] == SYS_sendmmsg &&
           tracee_read(thread, last + offsetof(struct mmsghdr, msg_len), &sent, sizeof sent) &&
           sent < size_of_message(thread, last);
}

static uint64_t amount_asked(const struct tracee *thread)
{
    const uint64_t *gpr = thread->start.cpu.gpr;
    switch (gpr[RAX]) {
    case SYS_getrandom:
        return gpr[RSI];
    case SYS_sendfile:
        return gpr[R10];
    case SYS_splice:
        return gpr[R8];
    case SYS_writev:
    case SYS_pwritev2:
        return size_of_vectors(thread, gpr[RSI], gpr[RDX]);
    case SYS_sendmsg:
    case SYS_recvmsg:
        return size_of_message(thread, gpr[RSI]);
    case SYS_sendmmsg:
    case SYS_recvmmsg:
        return (uint32_t)gpr[RDX];
    default:
        return gpr[RDX];
    }
}

static bool may_block(int dir, pid_t tid, int fd)
{
    static const char label[] = "\nflags:";
    SCOPED(free) char *name = xasprintf("fdinfo/%d", fd);
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(dir, tid, name, &text) ? strstr(buffer_text(&text), label) : NULL;
    return at && !(strtoul(at + strlen(label), NULL, 8) & O_NONBLOCK);
}

bool transfer_was_cut_short(const struct tracee *thread, int dir)
{
    const struct thread_start *start = &thread->start;
    const uint64_t *gpr = start->cpu.gpr;
    return thread->stopped && start->transferred &&
           (start->transferred < amount_asked(thread) || last_message_is_partial(thread)) &&
           (gpr[RAX] == SYS_getrandom ||
            may_block(dir, thread->tid, (int)gpr[gpr[RAX] == SYS_splice ? RDX : RDI]));
}
