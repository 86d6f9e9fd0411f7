// Follows descriptors: which are standard output and error, and which files the program opens.
#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/stat.h>

#include "runtime/record/calls.h"

enum {
    LONGEST_PATH = 4096
};

int own_memory_fd;
struct naming naming;

unsigned stream_of(const struct thread *t, uint64_t fd)
{
    return (unsigned)fd < MAX_STREAM_FDS ? t->process->stream[(unsigned)fd] : 0;
}

static void set_stream(struct thread *t, uint64_t fd, unsigned stream)
{
    if ((unsigned)fd < MAX_STREAM_FDS)
        t->process->stream[(unsigned)fd] = (uint8_t)stream;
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

static bool is_own_memory(long fd)
{
    struct stat opened, own;
    return !SYS(fstat, fd, &opened) &&
           ((!SYS(newfstatat, AT_FDCWD, "/proc/self/mem", &own) && own.st_ino == opened.st_ino) ||
            (!SYS(newfstatat, AT_FDCWD, "/proc/thread-self/mem", &own) &&
             own.st_ino == opened.st_ino));
}

// `rest` is "TID/comm" if the descriptor is for a thread's name.
static void note_naming(int fd, const char *rest)
{
    unsigned tid = 0;
    for (; *rest >= '0' && *rest <= '9'; rest++)
        tid = tid * 10 + (*rest - '0');
    if (starts_with(rest, "/comm"))
        naming = (struct naming){fd, (int)tid};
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
    if (flags & O_ACCMODE && quiet_file_count)
        quiet_file_opened(t, (int)fd);
    if (flags & O_ACCMODE && starts_with(path, "/proc/") && is_own_memory(fd))
        own_memory_fd = (int)fd;
    if (flags & O_ACCMODE && starts_with(path, "/proc/self/task/"))
        note_naming((int)fd, path + sizeof "/proc/self/task");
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
    if ((unsigned)own_memory_fd - first <= last - first && !t->is_vfork_child)
        own_memory_fd = 0;
    if ((unsigned)naming.fd - first <= last - first && !t->is_vfork_child)
        naming.tid = 0;
    // Another thread could get the number while a lent token is away.
    bool quick = is_range || stream_of(t, first);
    if (call_record(t, call, RULE(quick ? QUICK : MAY_BLOCK)) == INTERRUPTED || !quick ||
        (is_range && call->args[2] & CLOSE_RANGE_CLOEXEC))
        return;
    for (unsigned fd = first; fd <= last && fd < MAX_STREAM_FDS; fd++)
        set_stream(t, fd, 0);
}

bool record_descriptor_call(struct thread *t, struct call *call)
{
    const uint64_t *args = call->args;
    uint64_t flags = 0;
    switch (call->number) {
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
