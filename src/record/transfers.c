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

static uint64_t amount_asked(const struct tracee *thread)
{
    const uint64_t *gpr = thread->start.cpu.gpr;
    struct msghdr message = {0};
    switch (gpr[RAX]) {
    case SYS_getrandom:
        return gpr[RSI];
    case SYS_sendfile:
        return gpr[R10];
    case SYS_writev:
        return size_of_vectors(thread, gpr[RSI], gpr[RDX]);
    case SYS_sendmsg:
        tracee_read(thread, gpr[RSI], &message, sizeof message);
        return size_of_vectors(thread, (uint64_t)message.msg_iov, message.msg_iovlen);
    case SYS_sendmmsg:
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
    return thread->stopped && start->transferred && start->transferred < amount_asked(thread) &&
           (start->cpu.gpr[RAX] == SYS_getrandom ||
            may_block(dir, thread->tid, (int)start->cpu.gpr[RDI]));
}
