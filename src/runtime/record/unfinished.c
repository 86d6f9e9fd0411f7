// A call that we interrupt, by attaching, kicking or leaving, goes on where it was: it waits only
// for the rest of its time-out, and transfers only the rest of its bytes. Meanwhile the thread
// stands before the call, with the progress in `start`.
#include <sys/stat.h>

#include "runtime/record/call_kinds.h"
#include "runtime/record/calls.h"

unsigned threads_still_masked;

static uint64_t monotonic_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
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

static uint64_t socket_limit_ms(const struct call *call)
{
    struct timeval whole = {0};
    if (socket_timeout_of(call->number))
        socket_ask(call->args[0], socket_timeout_of(call->number), &whole, sizeof whole);
    return socket_timeout_ms(whole);
}

static struct pollfd awaited_socket(const struct call *call)
{
    bool receives = socket_timeout_of(call->number) == SO_RCVTIMEO;
    return (struct pollfd){(int)call->args[0], receives ? POLLIN : POLLOUT, 0};
}

// A socket's time-out is not in the call, so the rest of it is spent in poll. False if the call is
// not to be made now.
static bool await_socket(struct thread *t, const struct call *call)
{
    uint64_t whole = socket_limit_ms(call);
    if (!whole)
        return true;
    uint64_t left = milliseconds_left(whole, monotonic_now() - t->wait_began);
    struct pollfd socket = awaited_socket(call);
    long ready = call_execute(t, &(struct call){SYS_poll, {(uint64_t)&socket, 1, left}}, WAITS);
    if (!ready || ready == -EINTR)
        call_finish(t, call, ready ? ready : -EAGAIN);
    return ready && ready != -EINTR && ready != INTERRUPTED && !ending;
}

// The thread stays before its call if there is more to do.
static void finish_message(struct thread *t, const struct call *call,
                           const struct message_part *part)
{
    struct mmsghdr *message = &t->rest.message;
    struct call single = {SYS_sendmsg, {0, (uint64_t)message}};
    if (volatile_count) {
        inputs_reach(t, &single);
        message->msg_hdr = *(struct msghdr *)single.args[1];
    }
    long count = call_execute(t, &part->call, MAY_BLOCK);
    scratch_release(t, false);
    if (count == INTERRUPTED)
        return;
    if (count > 0 && (message->msg_len == part->left || may_be_our_doing(t)))
        log_interrupt(t);
    else
        call_finish(t, call, 0);
    uint32_t length = (uint32_t)part->sent + message->msg_len;
    guest_write(part->length_at, &length, sizeof length);
}

bool unfinished_resume(struct thread *t, struct call *call)
{
    t->kicks_before_call = SHARED->kicks & ~1U;
    t->called_among_masked = threads_still_masked || vfork_children;
    struct message_part part;
    if (t->start.transferred && remainder_of_message(t, call, &part)) {
        finish_message(t, call, &part);
        return false;
    }
    if (t->start.transferred && !remainder_of_call(t, call)) {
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
        return await_socket(t, call);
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
    bool goes_singly = number == SYS_sendmmsg && volatile_count; // see record_first_message
    if (result > 0 && call_transfers_all(number, &t->cpu) && !t->has_pending &&
        (goes_singly || may_be_our_doing(t))) {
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

_Static_assert(offsetof(struct way_back, rbx) == 64 && offsetof(struct way_back, length_left) == 96,
               "the offsets in safe.S");

// Has the thread make `call` natively, in `code`, which keeps the runtime in use until then.
static struct way_back *linger(struct thread *t, const struct call *call, const char *code)
{
    uint64_t *gpr = t->cpu.gpr;
    struct way_back *back = &t->rest.way_back;
    *back = (struct way_back){t->start.transferred, gpr[RAX], .rbx = gpr[RBX],
                              .pc = t->cpu.pc + SYSCALL_SIZE,
                              .lingering = (uint64_t)&PRESENCE->lingering};
    for (unsigned i = 0; i < COUNT_OF(call->args); i++) {
        back->args[i] = gpr[argument_register(i)];
        gpr[argument_register(i)] = call->args[i];
    }
    gpr[RAX] = call->number;
    gpr[RBX] = (uint64_t)back;
    t->cpu.pc = (uint64_t)code;
    PRESENCE->lingering++;
    forget(t);
    return back;
}

static void hand_over_transfer(struct thread *t, struct call *call)
{
    struct message_part part;
    if (remainder_of_message(t, call, &part)) {
        struct way_back *back = linger(t, &part.call, finish_message_natively);
        back->length_at = part.length_at;
        back->length_left = part.left;
    } else if (remainder_of_call(t, call)) {
        linger(t, call, finish_call_natively);
    } else {
        t->cpu.gpr[RAX] = t->start.transferred;
        t->cpu.pc += SYSCALL_SIZE;
        forget(t);
    }
}

static void hand_over_socket_wait(struct thread *t, const struct call *call)
{
    uint64_t whole = socket_limit_ms(call), waited = monotonic_now() - t->wait_began;
    if (!socket_timeout_is_kept(whole, waited, SHARED->will_return))
        return;
    struct way_back *back = &t->rest.way_back;
    struct call poll = {SYS_poll, {(uint64_t)&back->socket, 1, milliseconds_left(whole, waited)}};
    linger(t, &poll, await_socket_natively);
    back->magic = WAY_BACK_MAGIC;
    back->poll_pc = t->cpu.pc;
    back->waited_ns = waited;
    back->socket = awaited_socket(call);
}

void unfinished_hand_over(struct thread *t, bool recorder_helps)
{
    struct call call = {(long)t->cpu.gpr[RAX], {0}};
    for (unsigned i = 0; i < COUNT_OF(call.args); i++)
        call.args[i] = t->cpu.gpr[argument_register(i)];
    struct timeout_argument timeout = timeout_of(call.number, &t->cpu);
    bool is_timed = t->start.waiting && t->wait_began;
    if (t->start.transferred) {
        hand_over_transfer(t, &call);
    } else if (is_timed && socket_timeout_of(call.number)) {
        hand_over_socket_wait(t, &call);
    } else if (is_timed && timeout.form && !recorder_helps) {
        shorten_wait(t, &call, timeout);
        linger(t, &call, finish_call_natively);
    }
    t->start.restart = false; // returning through a signal frame makes the kernel forget it
    t->start.waited_ns = t->wait_began ? monotonic_now() - t->wait_began : 0;
}
