// A call that we interrupt, by attaching, kicking or leaving, goes on where it was: it waits only
// for the rest of its time-out, and transfers only the rest of its bytes. Meanwhile the thread
// stands before the call, with the progress in `start`.
#include <sys/stat.h>

#include "runtime/record/call_kinds.h"
#include "runtime/record/calls.h"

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

static bool is_stream(uint64_t socket)
{
    int type = 0;
    SYS(getsockopt, socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return type == SOCK_STREAM;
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
    uint64_t *buffer = call->number == SYS_getrandom ? args : args + 1; // then its size
    if (done >= buffer[1] || (call->number == SYS_recvfrom && !is_stream(args[0])))
        return false;
    buffer[0] += done;
    buffer[1] -= done;
    return true;
}

bool unfinished_resume(struct thread *t, struct call *call)
{
    if (t->start.transferred && !skip_transferred(t, call)) {
        call_finish(t, call, 0);
        return false;
    }
    struct timeout_argument timeout = timeout_of(call->number, &t->cpu);
    if (timeout.form && t->wait_began)
        shorten_wait(t, call, timeout);
    else if (timeout.form)
        t->wait_began = monotonic_now();
    return true;
}

// If a signal has come as well as a kick, the signal might have let the call restart.
bool unfinished_by_us(struct thread *t, long number)
{
    bool ours = t->has_pending ? t->kicked && !call_never_restarts((int)t->cpu.gpr[RAX], &t->cpu)
                               : t->attention || t->start.restart;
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
    if (t->attention && !t->has_pending && result > 0 && call_transfers_all(number, &t->cpu)) {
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
