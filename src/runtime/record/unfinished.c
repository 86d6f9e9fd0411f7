// A call that we interrupt, by attaching, kicking or leaving, goes on where it was: it waits only
// for the rest of its time-out, and transfers only the rest of its bytes. Meanwhile the thread
// stands before the call, with the progress in `start`.
#include <poll.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "runtime/record/call_kinds.h"
#include "runtime/record/calls.h"

unsigned threads_still_masked;

static uint64_t monotonic_now(void)
{
    struct timespec now = {0};
    long (*read_clock)(long, struct timespec *) = (void *)SHARED->vdso_clock_gettime;
    if (read_clock)
        read_clock(CLOCK_MONOTONIC, &now);
    else
        SYS(clock_gettime, CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

// The recorder's clock may be another time namespace's, so only lengths of time pass between us.
void unfinished_adopt(struct thread *t)
{
    t->wait_began = t->start.waited_ns ? monotonic_now() - t->start.waited_ns : 0;
}

// A call can be broken into without any handler running in its thread. A kick for the process may
// wake one thread and be taken by another. And the kernel drops an ignored signal, such as SIGCHLD,
// at once, unless it is meant for a thread that blocks it, as ours do at times.
static bool may_be_our_doing(const struct thread *t)
{
    return t->attention || t->called_among_masked || t->kicks_before_call != SHARED->kicks ||
           ending || SHARED->stop_wanted || !outside_alive();
}

static void forget(struct thread *t)
{
    t->start.waiting = t->start.restart = false;
    t->start.transferred = t->wait_began = 0;
}

static void shorten_wait(struct thread *t, struct call *call, struct timeout_argument timeout)
{
    uint64_t *argument = &call->args[timeout.index], waited = monotonic_now() - t->wait_began;
    struct timespec *copy = &t->rest.timeout;
    if (timeout.form == TIMEOUT_MILLISECONDS) {
        *argument = milliseconds_left(*argument, waited);
    } else if (t->start.waiting && guest_read(copy, *argument, sizeof *copy)) {
        *copy = time_left(*copy, waited);
        *argument = (uint64_t)copy;
    }
}

// Returns how many vectors are left in `rest`.
static size_t skip_vectors(struct thread *t, uint64_t address, size_t count)
{
    struct iovec *vectors = t->rest.vectors;
    if (count > COUNT_OF(t->rest.vectors) || !guest_read(vectors, address, count * sizeof *vectors))
        return 0;
    size_t left = 0;
    for (uint64_t i = 0, done = t->start.transferred; i < count; i++) {
        uint64_t skipped = MIN(done, vectors[i].iov_len);
        done -= skipped;
        if (skipped < vectors[i].iov_len)
            vectors[left++] =
                (struct iovec){(char *)vectors[i].iov_base + skipped, vectors[i].iov_len - skipped};
    }
    return left;
}

// Leaves the value alone if it is no socket, or if a filter forbids the question.
static void ask_socket(uint64_t fd, int option, void *value, socklen_t size)
{
    struct stat status = {0};
    if (SHARED->may_ask_sockets && !SYS(fstat, fd, &status) && S_ISSOCK(status.st_mode))
        SYS(getsockopt, fd, SOL_SOCKET, option, value, &size);
}

static int socket_type(uint64_t fd)
{
    int type = 0;
    ask_socket(fd, SO_TYPE, &type, sizeof type);
    return type;
}

// False if nothing is left to transfer.
static bool skip_transferred(struct thread *t, struct call *call)
{
    uint64_t *args = call->args, done = t->start.transferred;
    struct msghdr *message = &t->rest.message;
    if (call->number == SYS_writev) {
        args[2] = skip_vectors(t, args[1], args[2]);
        args[1] = (uint64_t)t->rest.vectors;
        return args[2];
    }
    if (call->number == SYS_sendmsg) {
        if (!guest_read(message, args[1], sizeof *message))
            return false;
        size_t left = skip_vectors(t, (uint64_t)message->msg_iov, message->msg_iovlen);
        *message = (struct msghdr){.msg_iov = t->rest.vectors, .msg_iovlen = left};
        args[1] = (uint64_t)message;
        return left;
    }
    if (call->number == SYS_sendfile) { // which stops by itself when a pipe is full
        args[3] -= done;
        return args[3] && socket_type(args[0]) == SOCK_STREAM;
    }
    if (call->number == SYS_sendmmsg) { // on a stream, the last one may have gone only in part
        args[1] += done * sizeof(struct mmsghdr);
        args[2] = (uint32_t)args[2] - done;
        int type = args[2] ? socket_type(args[0]) : 0;
        return type && type != SOCK_STREAM;
    }
    uint64_t *buffer = call->number == SYS_getrandom ? args : args + 1; // then its size
    if (done >= buffer[1] || (call->number == SYS_recvfrom && socket_type(args[0]) != SOCK_STREAM))
        return false;
    buffer[0] += done;
    buffer[1] -= done;
    return true;
}

// A socket's time-out is not in the call, so the rest of it is spent in poll. False if the call is
// not to be made now.
static bool await_socket(struct thread *t, const struct call *call, int option)
{
    struct timeval whole = {0};
    ask_socket(call->args[0], option, &whole, sizeof whole);
    if ((!whole.tv_sec && !whole.tv_usec) || whole.tv_sec >= INT32_MAX / 1000)
        return true;
    uint64_t left = milliseconds_left(whole.tv_sec * 1000 + (whole.tv_usec + 999) / 1000,
                                      monotonic_now() - t->wait_began);
    struct pollfd socket = {(int)call->args[0], option == SO_RCVTIMEO ? POLLIN : POLLOUT, 0};
    long ready = call_execute(t, &(struct call){SYS_poll, {(uint64_t)&socket, 1, left}}, WAITS);
    if (!ready || ready == -EINTR)
        call_finish(t, call, ready ? ready : -EAGAIN);
    return ready && ready != -EINTR && ready != INTERRUPTED && !ending;
}

bool unfinished_resume(struct thread *t, struct call *call)
{
    t->kicks_before_call = SHARED->kicks & ~1U;
    t->called_among_masked = threads_still_masked || vfork_children;
    if (t->start.transferred && !skip_transferred(t, call)) {
        call_finish(t, call, 0);
        return false;
    }
    struct timeout_argument timeout = timeout_of(call->number, &t->cpu);
    int option = socket_timeout_of(call->number);
    if (!t->wait_began && (timeout.form || option))
        t->wait_began = monotonic_now();
    else if (timeout.form)
        shorten_wait(t, call, timeout);
    else if (option && t->start.waiting)
        return await_socket(t, call, option);
    return true;
}

// If a signal has come as well as a kick, the signal might have let the call restart.
bool unfinished_by_us(struct thread *t, long number)
{
    bool ours = t->has_pending ? t->kicked && !call_never_restarts((int)t->cpu.gpr[RAX], &t->cpu)
                               : may_be_our_doing(t) || t->start.restart;
    ours &= number != SYS_close;
    t->start.waiting |= ours;
    return ours;
}

// /dev/zero and /dev/urandom fill any buffer, unless a signal comes.
static bool reads_endless_device(const struct call *call)
{
    enum {
        MEMORY_DEVICES = 1,
        KERNEL_LOG_DEVICE = 11,
    };
    struct stat status = {0};
    return call->number == SYS_read && !SYS(fstat, call->args[0], &status) &&
           S_ISCHR(status.st_mode) && status.st_rdev >> 8 == MEMORY_DEVICES &&
           (status.st_rdev & 0xff) != KERNEL_LOG_DEVICE;
}

// These never wait, so the rest is done at once and nothing is left for when we leave.
long unfinished_fill(const struct thread *t, const struct call *call, long result)
{
    bool is_random = call->number == SYS_getrandom;
    if (result <= 0 || !t->attention || t->has_pending ||
        (!is_random && !reads_endless_device(call)))
        return result;
    const uint64_t *args = call->args, *buffer = is_random ? args : args + 1; // then its size
    for (long more = 1; more > 0 && (uint64_t)result < buffer[1] && !t->has_pending;) {
        uint64_t at = buffer[0] + result, left = buffer[1] - result;
        more = is_random ? SYS(getrandom, at, left, args[2]) : SYS(read, args[0], at, left);
        result += MAX(more, 0);
    }
    return result;
}

void unfinished_note(struct thread *t, long number)
{
    t->start.restart = false;
    if (t->place == PLACE_CALL)
        return;
    long result = (long)t->cpu.gpr[RAX];
    uint64_t before = t->start.transferred;
    forget(t);
    if (result > 0 && call_transfers_all(number, &t->cpu) && !t->has_pending &&
        may_be_our_doing(t)) {
        t->start.transferred = before + result;
        t->cpu.gpr[RAX] = number;
        t->cpu.pc -= SYSCALL_SIZE;
        log_registers(t, 1 << RAX | 1 << WORD_PC);
    } else if (before) {
        t->cpu.gpr[RAX] = before + MAX(result, 0);
        log_registers(t, 1 << RAX);
    }
}

void unfinished_interrupt(struct thread *t, const struct signal_action *action)
{
    struct call call = {(long)t->cpu.gpr[RAX], {0}};
    if (t->start.transferred)
        call_finish(t, &call, (long)t->start.transferred);
    else if (t->start.waiting &&
             (!(action->flags & SA_RESTART) || call_never_restarts(call.number, &t->cpu)))
        call_finish(t, &call, -EINTR);
    forget(t);
}

// Sends the thread through finish_call_natively, which keeps the runtime's code in use until then.
static void linger(struct thread *t, const struct call *call)
{
    uint64_t *gpr = t->cpu.gpr;
    t->rest.way_back = (struct way_back){t->start.transferred,
                                         gpr[RDI],
                                         gpr[RSI],
                                         gpr[RDX],
                                         gpr[R10],
                                         gpr[RBX],
                                         t->cpu.pc + SYSCALL_SIZE,
                                         &PRESENCE->lingering};
    for (unsigned i = 0; i < COUNT_OF(call->args); i++)
        gpr[argument_register(i)] = call->args[i];
    gpr[RBX] = (uint64_t)&t->rest.way_back;
    t->cpu.pc = (uint64_t)finish_call_natively;
    PRESENCE->lingering++;
    forget(t);
}

void unfinished_hand_over(struct thread *t, bool recorder_helps)
{
    struct call call = {(long)t->cpu.gpr[RAX], {0}};
    for (unsigned i = 0; i < COUNT_OF(call.args); i++)
        call.args[i] = t->cpu.gpr[argument_register(i)];
    struct timeout_argument timeout = timeout_of(call.number, &t->cpu);
    if (t->start.transferred && skip_transferred(t, &call)) {
        linger(t, &call);
    } else if (t->start.transferred) {
        t->cpu.gpr[RAX] = t->start.transferred;
        t->cpu.pc += SYSCALL_SIZE;
        forget(t);
    } else if (t->start.waiting && t->wait_began && timeout.form && !recorder_helps) {
        shorten_wait(t, &call, timeout);
        linger(t, &call);
    }
    t->start.restart = false; // returning through a signal frame makes the kernel forget it
    t->start.waited_ns = t->wait_began ? monotonic_now() - t->wait_began : 0;
}
