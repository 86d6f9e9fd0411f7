// Standard output and error. The trace notes where the written bytes were and their checksum;
// replay takes them from its own memory.
#include <fcntl.h>
#include <linux/close_range.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "runtime/record/calls.h"

enum {
    WRITER_CHECK_NS = 200000,
    MOST_CHECKS_AT_EXIT = 5000,
    COPY_SIZE = 64 * 1024,
    LONGEST_PATH = 4096,
};

// A write reaches the file before its thread has the token back to log it. One writer at a time
// keeps the trace's order the file's.
static const struct thread *writers[2];

static unsigned stream_of(const struct thread *t, uint64_t fd)
{
    return (unsigned)fd < MAX_STREAM_FDS ? t->process->stream[(unsigned)fd] : 0;
}

static void set_stream(struct thread *t, uint64_t fd, unsigned stream)
{
    if ((unsigned)fd < MAX_STREAM_FDS)
        t->process->stream[(unsigned)fd] = (uint8_t)stream;
}

static void let_others_run(struct thread *t)
{
    atomic_uint never = 0;
    token_release(t);
    futex_sleep(&never, 0, WRITER_CHECK_NS);
    token_acquire(t);
}

void streams_await_writers(struct thread *t)
{
    for (unsigned i = 0; i < MOST_CHECKS_AT_EXIT && (writers[0] || writers[1]) && !ending; i++)
        let_others_run(t);
}

void streams_forget_writer(const struct thread *t)
{
    for (unsigned i = 0; i < COUNT_OF(writers); i++)
        if (writers[i] == t)
            writers[i] = NULL;
}

static long write_in_turn(struct thread *t, const struct call *call, unsigned stream)
{
    const struct thread **writer = &writers[SHARED->streams_are_one ? 0 : stream - 1];
    while (*writer) {
        let_others_run(t);
        if (t->attention || ending)
            return INTERRUPTED;
    }
    *writer = t;
    long result = call_record(t, call, rule_of_number(call->number));
    *writer = NULL;
    return result;
}

static void log_output(struct thread *t, unsigned stream, uint64_t address, uint64_t size)
{
    uint8_t copy[GUEST_PAGE];
    volatile_refresh(t, address, address + size, true);
    for (uint64_t done = 0, part; done < size; done += part) {
        uint64_t at = address + done;
        // Another thread may have unmapped it since, so it is read through a copy.
        uint64_t sum = 0;
        part = MIN(size - done, RECORD_MAX_DATA);
        for (uint64_t piece = at, next; piece < at + part; piece = next) {
            next = MIN(at + part, page_down(piece) + GUEST_PAGE);
            const struct volatile_range *range = volatile_at(piece);
            if (!safe_copy(copy, (void *)(piece + (range ? range->shadow : 0)), next - piece))
                return;
            sum += checksum_bytes(copy, next - piece);
        }
        LOG_EFFECT(RECORD_OUTPUT, stream, at, part, sum);
    }
}

static void log_vector_output(struct thread *t, unsigned stream, uint64_t parts, uint64_t size)
{
    for (struct iovec part; size && guest_read(&part, parts, sizeof part); parts += sizeof part) {
        part.iov_len = MIN(part.iov_len, size);
        log_output(t, stream, (uint64_t)part.iov_base, part.iov_len);
        size -= part.iov_len;
    }
}

static void record_write(struct thread *t, const struct call *call, unsigned stream)
{
    struct msghdr message;
    long size = write_in_turn(t, call, stream);
    if (size <= 0)
        return;
    if (call->number == SYS_write || call->number == SYS_pwrite64 || call->number == SYS_sendto)
        log_output(t, stream, call->args[1], size);
    else if (call->number != SYS_sendmsg)
        log_vector_output(t, stream, call->args[1], size);
    else if (guest_read(&message, call->args[1], sizeof message))
        log_vector_output(t, stream, (uint64_t)message.msg_iov, size);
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

// What comes from a pipe cannot be read again afterwards, so a pipe of ours takes a look first.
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
    SYS(close, ends[0]);
    SYS(close, ends[1]);
    bool may_wait = !(SYS(fcntl, from, F_GETFL) & O_NONBLOCK) &&
                    !(call->args[call->number == SYS_tee ? 3 : 5] & SPLICE_F_NONBLOCK);
    if (available == -EAGAIN && may_wait) { // wait here, and then the program calls again
        struct pollfd input = {.fd = from, .events = POLLIN};
        call_execute(t, &(struct call){SYS_poll, {(uint64_t)&input, 1, (uint64_t)-1}}, WAITS);
    } else if (available <= 0) {
        call_finish(t, call, available);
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
    if (offset_at)
        guest_read(&offset, offset_at, sizeof offset);
    long size = write_in_turn(t, call, stream);
    if (size > 0)
        log_copied(t, stream, from, offset, size);
    return true;
}

static bool starts_with(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return !*prefix;
}

// /dev/stdout and its kin, or the terminal opened again by name.
static unsigned stream_by_identity(const struct thread *t, long fd)
{
    struct stat opened, standard;
    if (SYS(fstat, fd, &opened))
        return 0;
    for (long other = 1; other <= 2; other++)
        if (other != fd && !SYS(fstat, other, &standard) && standard.st_dev == opened.st_dev &&
            standard.st_ino == opened.st_ino)
            return stream_of(t, other);
    return 0;
}

static void record_open(struct thread *t, const struct call *call, uint64_t name, uint64_t flags)
{
    char path[LONGEST_PATH];
    long fd = call_record(t, call, RULE(MAY_BLOCK));
    if (fd < 0)
        return;
    size_t length = 0;
    for (size_t known = 0, part; length == known && known < sizeof path; known += part) {
        part = MIN(sizeof path - known, 256 - (name + known) % 256);
        if (!guest_read(path + known, name + known, part))
            return;
        while (length < known + part && path[length])
            length++;
    }
    log_record(RECORD_OPENED, FIELDS(fd, (uint32_t)flags), path, length);
    bool special = starts_with(path, "/proc/") ||
                   (starts_with(path, "/dev/") && !starts_with(path, "/dev/null"));
    set_stream(t, fd, special && flags & O_ACCMODE ? stream_by_identity(t, fd) : 0);
}

static void record_duplicate(struct thread *t, const struct call *call)
{
    long fd = call_record(t, call, RULE(QUICK));
    if (fd >= 0)
        set_stream(t, fd, stream_of(t, call->args[0]));
}

static void record_close(struct thread *t, const struct call *call)
{
    bool is_range = call->number == SYS_close_range;
    unsigned first = (unsigned)call->args[0], last = is_range ? (unsigned)call->args[1] : first;
    // Another thread could get the number while a lent token is away.
    bool quick = is_range || stream_of(t, first);
    if (call_record(t, call, RULE(quick ? QUICK : MAY_BLOCK)) == INTERRUPTED || !quick ||
        (is_range && call->args[2] & CLOSE_RANGE_CLOEXEC))
        return;
    for (unsigned fd = first; fd <= last && fd < MAX_STREAM_FDS; fd++)
        set_stream(t, fd, 0);
}

// Reads from a pipe's reading end, and writes to its writing end.
static void record_vmsplice(struct thread *t, const struct call *call)
{
    unsigned stream = stream_of(t, call->args[0]);
    bool reads = (SYS(fcntl, call->args[0], F_GETFL) & O_ACCMODE) == O_RDONLY;
    long size = call_record(t, call, reads ? RULE(MAY_BLOCK, {VECTOR(1, 2)}) : RULE(MAY_BLOCK));
    if (stream && !reads && size > 0)
        log_vector_output(t, stream, call->args[1], size);
}

bool record_stream_call(struct thread *t, struct call *call)
{
    const uint64_t *args = call->args;
    uint64_t flags = 0;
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
    case SYS_open:
    case SYS_creat:
        record_open(t, call, args[0], call->number == SYS_open ? args[1] : O_WRONLY | O_CREAT);
        return true;
    case SYS_openat2:
        guest_read(&flags, args[2], sizeof flags);
        record_open(t, call, args[1], flags);
        return true;
    case SYS_openat:
        record_open(t, call, args[1], args[2]);
        return true;
    case SYS_fcntl:
        if ((int)args[1] != F_DUPFD && (int)args[1] != F_DUPFD_CLOEXEC)
            return false;
        record_duplicate(t, call);
        return true;
    case SYS_dup:
    case SYS_dup2:
    case SYS_dup3:
        record_duplicate(t, call);
        return true;
    case SYS_close:
    case SYS_close_range:
        record_close(t, call);
        return true;
    default:
        return false;
    }
}
