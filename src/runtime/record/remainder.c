// What is left of a transfer that we have cut short, as a call of its own.
#include <fcntl.h>
#include <sys/stat.h>

#include "runtime/record/call_kinds.h"
#include "runtime/record/calls.h"

// Returns how many vectors are left in `rest`.
static size_t skip_vectors(struct thread *t, uint64_t address, size_t count, uint64_t done)
{
    struct iovec *vectors = t->rest.vectors;
    if (count > COUNT_OF(t->rest.vectors) || !guest_read(vectors, address, count * sizeof *vectors))
        return 0;
    size_t left = 0;
    for (uint64_t i = 0; i < count; i++)
        if (vector_skip(&vectors[i], &done))
            vectors[left++] = vectors[i];
    return left;
}

// Its address and ancillary data went with the first part.
static bool skip_in_message(struct thread *t, const struct msghdr *message, uint64_t done)
{
    size_t left = skip_vectors(t, (uint64_t)message->msg_iov, message->msg_iovlen, done);
    t->rest.message = (struct mmsghdr){.msg_hdr = {.msg_iov = t->rest.vectors, .msg_iovlen = left}};
    return left;
}

void socket_ask(uint64_t fd, int option, void *value, socklen_t size)
{
    struct stat status = {0};
    if (SHARED->may_ask_sockets && !SYS(fstat, fd, &status) && S_ISSOCK(status.st_mode))
        SYS(getsockopt, fd, SOL_SOCKET, option, value, &size);
}

static int socket_number(uint64_t fd, int option)
{
    int value = 0;
    socket_ask(fd, option, &value, sizeof value);
    return value;
}

static bool is_stream(uint64_t fd)
{
    return socket_number(fd, SO_TYPE) == SOCK_STREAM;
}

// The kernel has overwritten the size of the room for descriptors, and without room they are lost.
static bool may_receive_more(uint64_t fd, const struct msghdr *message)
{
    return is_stream(fd) && !(message->msg_flags & MSG_CTRUNC) &&
           (!message->msg_control || socket_number(fd, SO_DOMAIN) != AF_UNIX);
}

static bool skip_messages(struct call *call, uint64_t done)
{
    call->args[1] += done * sizeof(struct mmsghdr);
    call->args[2] = (uint32_t)call->args[2] - done;
    return call->args[2];
}

static bool skip_received_messages(struct call *call, uint64_t done)
{
    struct timespec left = {1, 0};
    if (call->args[4])
        guest_read(&left, call->args[4], sizeof left);
    if (!skip_messages(call, done) || (!left.tv_sec && !left.tv_nsec))
        return false;
    socket_number(call->args[0], SO_ERROR); // where the kernel has kept our interruption
    return true;
}

bool remainder_of_call(struct thread *t, struct call *call)
{
    uint64_t *args = call->args, done = t->start.transferred;
    struct msghdr message;
    switch (call->number) {
    case SYS_writev:
    case SYS_pwritev2:
        args[2] = skip_vectors(t, args[1], args[2], done);
        args[1] = (uint64_t)t->rest.vectors;
        return args[2];
    case SYS_sendmsg:
    case SYS_recvmsg:
        if (!guest_read(&message, args[1], sizeof message) ||
            (call->number == SYS_recvmsg && !may_receive_more(args[0], &message)))
            return false;
        args[1] = (uint64_t)&t->rest.message;
        return skip_in_message(t, &message, done);
    case SYS_sendfile: // which stops by itself when a pipe is full
        args[3] -= done;
        return args[3] && is_stream(args[0]);
    case SYS_splice: // which waits for a socket, but for its pipe only at first
        args[4] -= done;
        args[5] |= SPLICE_F_NONBLOCK;
        return args[4] && is_stream(args[2]);
    case SYS_sendmmsg:
        return skip_messages(call, done);
    case SYS_recvmmsg:
        return skip_received_messages(call, done);
    default:
        break;
    }
    uint64_t *buffer = call->number == SYS_getrandom ? args : args + 1; // then its size
    if (done >= buffer[1] || (call->number == SYS_recvfrom && !is_stream(args[0])))
        return false;
    buffer[0] += done;
    buffer[1] -= done;
    return true;
}

bool remainder_of_message(struct thread *t, const struct call *call, struct message_part *out)
{
    struct mmsghdr last;
    uint64_t address = call->args[1] + (t->start.transferred - 1) * sizeof last;
    if (call->number != SYS_sendmmsg || !t->start.transferred ||
        !guest_read(&last, address, sizeof last) ||
        !skip_in_message(t, &last.msg_hdr, last.msg_len))
        return false;
    *out =
        (struct message_part){*call, address + offsetof(struct mmsghdr, msg_len), last.msg_len, 0};
    out->call.args[1] = (uint64_t)&t->rest.message;
    out->call.args[2] = 1;
    for (size_t i = 0; i < t->rest.message.msg_hdr.msg_iovlen; i++)
        out->left += t->rest.vectors[i].iov_len;
    return true;
}
