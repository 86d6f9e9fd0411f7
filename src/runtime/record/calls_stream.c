// Standard output and error. The trace notes where the written bytes were and their checksum;
// replay takes them from its own memory.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "runtime/record/calls.h"

enum {
    WRITER_CHECK_NS = 200000,
    MOST_CHECKS_AT_EXIT = 5000,
    COPY_SIZE = 64 * 1024,
    LARGEST_SNAPSHOT = 16 << 20,
    LARGEST_KEPT_SNAPSHOT = 1 << 20,
    MOST_IOVECS = 1024,
};

// A write reaches the file before its thread has the token back to log it. One writer at a time
// keeps the trace's order the file's.
static struct writer {
    const struct thread *thread;
    unsigned stream;
    bool flushed;
    // Where others may change the program's buffer meanwhile, the kernel writes from a snapshot.
    uint8_t *room;
    struct iovec snapshot;
    struct msghdr message;
} writers[2];

static void let_others_run(struct thread *t)
{
    atomic_uint never = 0;
    token_release(t);
    futex_sleep(&never, 0, WRITER_CHECK_NS);
    token_acquire(t);
}

void streams_flush(void)
{
    atomic_uint never = 0;
    for (struct writer *writer = writers; writer < writers + COUNT_OF(writers); writer++) {
        const struct thread *t = writer->thread;
        if (!t || !writer->snapshot.iov_len || writer->flushed)
            continue;
        for (unsigned i = 0; i < MOST_CHECKS_AT_EXIT && t->early_result == STILL_IN_CALL; i++)
            futex_sleep(&never, 0, WRITER_CHECK_NS);
        long size = t->early_result;
        writer->flushed = size > 0;
        log_late_output(writer->stream, writer->room, MAX(size, 0));
    }
}

void streams_forget_writer(const struct thread *t)
{
    for (unsigned i = 0; i < COUNT_OF(writers); i++)
        if (writers[i].thread == t)
            writers[i].thread = NULL;
}

// NULL if a signal or the end of the recording came first.
static struct writer *await_turn(struct thread *t, unsigned stream)
{
    struct writer *writer = &writers[SHARED->streams_are_one ? 0 : stream - 1];
    while (writer->thread) {
        let_others_run(t);
        if (t->attention || ending)
            return NULL;
    }
    writer->stream = stream;
    writer->flushed = false;
    writer->snapshot.iov_len = 0;
    return writer;
}

static long write_as(struct thread *t, struct writer *writer, const struct call *call)
{
    writer->thread = t;
    t->early_result = STILL_IN_CALL;
    long result = call_record(t, call, rule_of_number(call->number));
    writer->thread = NULL;
    return result;
}

static long write_in_turn(struct thread *t, const struct call *call, unsigned stream)
{
    struct writer *writer = await_turn(t, stream);
    return writer ? write_as(t, writer, call) : INTERRUPTED;
}

static bool has_one_buffer(const struct call *call)
{
    return call->number == SYS_write || call->number == SYS_pwrite64 || call->number == SYS_sendto;
}

// The call's buffer number `index`; false if there is none.
static bool buffer_of(const struct call *call, uint64_t index, struct iovec *out)
{
    struct msghdr message = {.msg_iov = (void *)call->args[1], .msg_iovlen = call->args[2]};
    *out = (struct iovec){message.msg_iov, message.msg_iovlen};
    if (has_one_buffer(call))
        return !index;
    return (call->number != SYS_sendmsg || guest_read(&message, call->args[1], sizeof message)) &&
           index < message.msg_iovlen &&
           guest_read(out, (uint64_t)(message.msg_iov + index), sizeof *out);
}

// Points the call at a snapshot of its bytes, if one can be taken.
static void take_snapshot(struct writer *writer, struct call *call)
{
    size_t size = 0;
    struct iovec part;
    if (!writer->room && !(writer->room = own_lasting_memory(LARGEST_SNAPSHOT)))
        return;
    for (uint64_t i = 0; buffer_of(call, i, &part); i++, size += part.iov_len)
        if (i == MOST_IOVECS || part.iov_len > LARGEST_SNAPSHOT - size ||
            !guest_read(writer->room + size, (uint64_t)part.iov_base, part.iov_len))
            return;
    if (!size)
        return;
    writer->snapshot = (struct iovec){writer->room, size};
    if (has_one_buffer(call)) {
        call->args[1] = (uint64_t)writer->room;
    } else if (call->number == SYS_sendmsg) {
        guest_read(&writer->message, call->args[1], sizeof writer->message);
        writer->message.msg_iov = &writer->snapshot;
        writer->message.msg_iovlen = 1;
        call->args[1] = (uint64_t)&writer->message;
    } else {
        call->args[1] = (uint64_t)&writer->snapshot;
        call->args[2] = 1;
    }
}

// Page by page, as a replay would find the bytes. False if another thread has unmapped them.
static bool checksum_output(uint64_t start, uint64_t size, const uint8_t *snapshot, uint64_t *sum)
{
    uint8_t copy[GUEST_PAGE];
    *sum = 0;
    for (uint64_t at = start, next; at < start + size; at = next) {
        next = MIN(start + size, page_down(at) + GUEST_PAGE);
        const struct volatile_range *range = volatile_at(at);
        if (!snapshot && !safe_copy(copy, (void *)(at + (range ? range->shadow : 0)), next - at))
            return false;
        *sum += checksum_bytes(snapshot ? snapshot + (at - start) : copy, next - at);
    }
    return true;
}

// Bytes that have changed since they were written must go into the trace after all.
static void log_output(struct thread *t, unsigned stream, uint64_t address, uint64_t size,
                       const uint8_t *snapshot)
{
    volatile_refresh(t, address, address + size, true);
    for (uint64_t done = 0, part, sum, written; done < size; done += part) {
        part = MIN(size - done, RECORD_MAX_DATA);
        bool intact = checksum_output(address + done, part, NULL, &sum);
        if (intact && snapshot && checksum_output(address + done, part, snapshot + done, &written))
            intact = written == sum;
        if (intact)
            LOG_EFFECT(RECORD_OUTPUT, stream, address + done, part, sum);
        else if (snapshot)
            log_record(RECORD_OUTPUT, FIELDS(stream), snapshot + done, part);
    }
}

static void log_outputs(struct thread *t, const struct call *call, unsigned stream, uint64_t size,
                        const uint8_t *snapshot)
{
    struct iovec part;
    for (uint64_t i = 0, done = 0; done < size && buffer_of(call, i, &part); i++) {
        part.iov_len = MIN(part.iov_len, size - done);
        log_output(t, stream, (uint64_t)part.iov_base, part.iov_len,
                   snapshot ? snapshot + done : NULL);
        done += part.iov_len;
    }
}

static void record_write(struct thread *t, const struct call *call, unsigned stream)
{
    struct call real = *call;
    struct writer *writer = await_turn(t, stream);
    if (!writer)
        return;
    if (thread_count > 1 || volatile_count)
        take_snapshot(writer, &real);
    long size = write_as(t, writer, &real);
    if (size > 0 && !writer->flushed && ending && writer->snapshot.iov_len)
        log_late_output(stream, writer->room, size);
    else if (size > 0 && !writer->flushed)
        log_outputs(t, call, stream, size, writer->snapshot.iov_len ? writer->room : NULL);
    if (writer->snapshot.iov_len > LARGEST_KEPT_SNAPSHOT)
        SYS(madvise, writer->room, writer->snapshot.iov_len, MADV_DONTNEED);
}

// These bytes never pass through the program's memory, so the trace must hold them.
static void log_copied(struct thread *t, unsigned stream, int fd, uint64_t offset, uint64_t size)
{
    char *copy = scratch_take(t, COPY_SIZE);
    for (long part; copy && size; offset += part, size -= part) {
        if ((part = SYS(pread64, fd, copy, MIN(size, COPY_SIZE), offset)) <= 0)
            break;
        log_record(RECORD_OUTPUT, FIELDS(stream), copy, part);
    }
    scratch_release(t, false);
}

// What comes from a pipe or socket cannot be read again afterwards, so we take a look first.
static void record_copy_from_pipe(struct thread *t, struct call *call, unsigned stream, int from,
                                  uint64_t *size)
{
    int ends[2];
    if (SYS(pipe2, ends, O_CLOEXEC | O_NONBLOCK)) {
        call_refuse(t, call);
        return;
    }
    char seen[16 * 1024];
    long available = SYS(tee, from, ends[1], MIN(*size, sizeof seen), SPLICE_F_NONBLOCK);
    if (available > 0)
        SYS(read, ends[0], seen, available);
    else if (available == -EINVAL && call->number != SYS_tee)
        available = SYS(recvfrom, from, seen, MIN(*size, sizeof seen), MSG_PEEK | MSG_DONTWAIT);
    SYS(close, ends[0]);
    SYS(close, ends[1]);
    bool may_wait = !(SYS(fcntl, from, F_GETFL) & O_NONBLOCK) &&
                    !(call->args[call->number == SYS_tee ? 3 : 5] & SPLICE_F_NONBLOCK);
    if (available == -EAGAIN && may_wait) { // wait here, and then the program calls again
        struct pollfd input = {.fd = from, .events = POLLIN};
        call_execute(t, &(struct call){SYS_poll, {(uint64_t)&input, 1, (uint64_t)-1}}, WAITS);
    } else if (available <= 0) {
        call_finish(t, call, available == -ENOTSOCK ? -EINVAL : available);
    } else {
        *size = available;
        long copied = write_in_turn(t, call, stream);
        if (copied > 0)
            log_record(RECORD_OUTPUT, FIELDS(stream), seen, copied);
    }
}

static bool record_copy(struct thread *t, struct call *call)
{
    uint64_t *args = call->args;
    bool is_sendfile = call->number == SYS_sendfile, is_tee = call->number == SYS_tee;
    unsigned stream = stream_of(t, args[is_sendfile ? 0 : is_tee ? 1 : 2]);
    if (!stream)
        return false;
    int from = (int)args[is_sendfile];
    uint64_t offset_at = is_tee ? 0 : args[is_sendfile ? 2 : 1];
    long offset = SYS(lseek, from, 0, SEEK_CUR);
    if (offset == -ESPIPE && (is_tee || call->number == SYS_splice)) {
        record_copy_from_pipe(t, call, stream, from, &args[is_tee ? 2 : 4]);
        return true;
    }
    struct stat source;
    if (!SYS(fstat, from, &source) && (S_ISCHR(source.st_mode) || offset == -ESPIPE)) {
        call_finish(t, call, -EINVAL); // as for most devices: the program must read and write
        return true;
    }
    if (offset_at)
        guest_read(&offset, offset_at, sizeof offset);
    long size = write_in_turn(t, call, stream);
    if (size > 0)
        log_copied(t, stream, from, offset, size);
    return true;
}

// Reads from a pipe's reading end, and writes to its writing end.
static void record_vmsplice(struct thread *t, const struct call *call)
{
    unsigned stream = stream_of(t, call->args[0]);
    bool reads = (SYS(fcntl, call->args[0], F_GETFL) & O_ACCMODE) == O_RDONLY;
    long size = call_record(t, call, reads ? RULE(MAY_BLOCK, {VECTOR(1, 2)}) : RULE(MAY_BLOCK));
    if (stream && !reads && size > 0)
        log_outputs(t, call, stream, size, NULL);
}

bool record_stream_call(struct thread *t, struct call *call)
{
    const uint64_t *args = call->args;
    switch (call->number) {
    case SYS_write:
    case SYS_pwrite64:
    case SYS_writev:
    case SYS_pwritev:
    case SYS_pwritev2:
    case SYS_sendto:
    case SYS_sendmsg:
        if (!stream_of(t, args[0]))
            return false;
        record_write(t, call, stream_of(t, args[0]));
        return true;
    case SYS_sendfile:
    case SYS_splice:
    case SYS_tee:
    case SYS_copy_file_range:
        return record_copy(t, call);
    case SYS_vmsplice:
        record_vmsplice(t, call);
        return true;
    default:
        return false;
    }
}
