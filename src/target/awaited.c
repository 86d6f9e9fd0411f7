#include "target/awaited.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "target/proc.h"

struct descriptor {
    int fd;
    char path[PATH_MAX];
    uint64_t device, inode;
    unsigned mode;
};

void awaited_reader_deinit(struct awaited_reader *reader)
{
    relatives_deinit(&reader->relatives);
    socket_tables_deinit(&reader->sockets);
}

const char *awaited_process_name(struct arena *arena, int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_stat stat;
    if (dir < 0 || !proc_read_stat(dir, 0, &stat))
        return arena_printf(arena, "process %" PRId64, pid);
    return arena_printf(arena, "process %" PRId64 " \"%s\"", pid, stat.name);
}

// The thread may be waiting for this very file system, so only cached attributes are asked for.
static bool read_descriptor(int64_t pid, uint64_t fd, struct descriptor *out)
{
    SCOPED(free) char *link = xasprintf("/proc/%" PRId64 "/fd/%d", pid, (int)fd);
    *out = (struct descriptor){.fd = (int)fd};
    struct statx file;
    if (readlink(link, out->path, sizeof out->path - 1) <= 0)
        return false;
    if (statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &file) == 0) {
        out->device = makedev(file.stx_dev_major, file.stx_dev_minor);
        out->inode = file.stx_ino;
        out->mode = file.stx_mode;
    }
    return true;
}

static const char *name_descriptor(struct awaited_reader *reader, int64_t pid,
                                   const struct descriptor *file)
{
    const char *name = file->path;
    if (S_ISSOCK(file->mode))
        name = socket_describe(&reader->sockets, reader->arena, pid, file->fd, file->inode);
    else if (S_ISFIFO(file->mode))
        name = *name == '/' ? arena_printf(reader->arena, "the pipe %s", name) : "a pipe";
    else if (string_starts(name, "anon_inode:"))
        name += strlen("anon_inode:");
    return arena_printf(reader->arena, "%s (fd %d)", name, file->fd);
}

static void name_other_end(struct awaited_reader *reader, int64_t pid,
                           const struct descriptor *pipe, bool writes, struct awaited *out)
{
    if (!reader->relatives.pids.count)
        relatives_find(reader->pid, &reader->relatives);
    DEFER(vec_deinit) u64_vec holders = {0};
    bool complete =
        relatives_holding(&reader->relatives, pipe->device, pipe->inode, !writes, &holders);
    if (!holders.count && *pipe->path != '/')
        out->words = arena_printf(
            reader->arena, "%s, whose other end was not found near it; /proc/*/fd shows it as %s",
            out->words, pipe->path);
    if (holders.count != 1)
        return;
    int64_t holder = (int64_t)holders.items[0];
    out->words = arena_printf(reader->arena, "%s, whose other end is in %s", out->words,
                              holder == pid ? "the same process"
                                            : awaited_process_name(reader->arena, holder));
    out->process = holder == pid ? 0 : holder;
    out->only = complete && *pipe->path != '/'; // anyone may open a pipe that has a name
    out->pipe = *pipe->path != '/' ? pipe->inode : 0;
}

static bool on_descriptor(struct awaited_reader *reader, int64_t pid, uint64_t fd, const char *verb,
                          struct descriptor *file, struct awaited *out)
{
    if (!read_descriptor(pid, fd, file))
        return false;
    out->words = arena_printf(reader->arena, "%s %s", verb, name_descriptor(reader, pid, file));
    return true;
}

static bool on_transfer(struct awaited_reader *reader, int64_t pid, uint64_t fd, bool writes,
                        struct awaited *out)
{
    struct descriptor file;
    if (!on_descriptor(reader, pid, fd, writes ? "to write to" : "to read from", &file, out))
        return false;
    if (S_ISFIFO(file.mode))
        name_other_end(reader, pid, &file, writes, out);
    return true;
}

// Up to the first byte that cannot be read.
static ssize_t read_memory(int64_t pid, uint64_t address, void *out, size_t size)
{
    SCOPED(close) int dir = proc_open(pid);
    SCOPED(close) int memory = dir < 0 ? -1 : proc_open_file(dir, 0, "mem", O_RDONLY);
    return memory < 0 ? -1 : pread(memory, out, size, (off_t)address);
}

// A named pipe that nobody else has open, or a file system that does not answer.
static bool on_open(struct awaited_reader *reader, int64_t pid, uint64_t address,
                    struct awaited *out)
{
    char path[PATH_MAX] = {0};
    if (read_memory(pid, address, path, sizeof path - 1) <= 0)
        return false;
    out->words = arena_printf(reader->arena, "to open %s", path);
    return true;
}

// Client libraries wait for their one socket like this.
static bool on_poll(struct awaited_reader *reader, int64_t pid, const struct system_call *call,
                    struct awaited *out)
{
    struct pollfd entry;
    if (call->args[1] != 1 || read_memory(pid, call->args[0], &entry, sizeof entry) != sizeof entry)
        return false;
    bool found = on_transfer(reader, pid, (uint64_t)entry.fd, entry.events & POLLOUT, out);
    out->only = false;
    return found;
}

// In /proc/locks a lock's line, `1: FLOCK ADVISORY WRITE PID ...`, is followed by those of its
// waiters, which have an arrow after the number. 0 if the lock records no process.
static int64_t file_lock_taker(int64_t waiter, uint64_t inode)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    SCOPED(error_free) struct error *err = file_read("/proc/locks", &text);
    int64_t taker = 0;
    char *rest = err ? NULL : text.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        bool waits = strstr(line, "->");
        const char *access = strstr(line, " WRITE ") ?: strstr(line, " READ ");
        const char *file = strrchr(line, ':');
        int64_t pid = access ? strtoll(access + strlen(" READ "), NULL, 10) : 0;
        if (!waits)
            taker = pid;
        else if ((pid == waiter || pid < 0) && file && strtoull(file + 1, NULL, 10) == inode)
            return MAX(taker, 0);
    }
    return 0;
}

static bool on_file_lock(struct awaited_reader *reader, int64_t pid, uint64_t fd,
                         struct awaited *out)
{
    struct descriptor file;
    if (!on_descriptor(reader, pid, fd, "to lock", &file, out))
        return false;
    int64_t taker = file_lock_taker(pid, file.inode);
    if (taker)
        out->words = arena_printf(reader->arena, "%s, which was locked by %s", out->words,
                                  awaited_process_name(reader->arena, taker));
    out->process = taker == pid ? 0 : taker;
    return true;
}

// `wanted` is the child's id in the waiter's own PID namespace, or 0 for any.
static bool on_child(struct awaited_reader *reader, int64_t pid, int64_t wanted,
                     struct awaited *out)
{
    DEFER(vec_deinit) u64_vec children = {0};
    relatives_children(pid, &children);
    vec_each (child, &children) {
        SCOPED(close) int dir = proc_open((int64_t)*child);
        struct proc_status status;
        if (dir >= 0 && proc_read_status(dir, 0, &status) &&
            (wanted ? (status.inner_id ?: status.pid) == wanted : children.count == 1))
            out->process = (int64_t)*child;
    }
    out->only = true;
    out->words =
        arena_printf(reader->arena, "for %s to end",
                     out->process ? awaited_process_name(reader->arena, out->process) : "a child");
    return true;
}

static bool describe(struct awaited_reader *reader, int64_t pid, const struct system_call *call,
                     struct awaited *out)
{
    const uint64_t *args = call->args;
    struct descriptor file;
    switch (call->number) {
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_recvfrom:
    case SYS_recvmsg:
        return on_transfer(reader, pid, args[0], false, out);
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile:
        return on_transfer(reader, pid, args[0], true, out);
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
        return on_poll(reader, pid, call, out);
    case SYS_openat:
        return on_open(reader, pid, args[1], out);
    case SYS_accept:
    case SYS_accept4:
        return on_descriptor(reader, pid, args[0], "for a client of", &file, out);
    case SYS_connect:
        return on_descriptor(reader, pid, args[0], "to establish", &file, out);
    case SYS_fsync:
    case SYS_fdatasync:
        return on_descriptor(reader, pid, args[0], "to sync", &file, out);
    case SYS_fcntl:
        return (args[1] == F_SETLKW || args[1] == F_OFD_SETLKW) &&
               on_file_lock(reader, pid, args[0], out);
    case SYS_flock:
        return on_file_lock(reader, pid, args[0], out);
    case SYS_wait4:
        return on_child(reader, pid, MAX((int32_t)args[0], 0), out);
    case SYS_waitid:
        return on_child(reader, pid, (int32_t)args[0] == P_PID ? (int32_t)args[1] : 0, out);
    default:
        return false;
    }
}

bool awaited_read(struct awaited_reader *reader, int64_t pid, int64_t tid, struct system_call *call,
                  struct awaited *out)
{
    *out = (struct awaited){0};
    SCOPED(close) int dir = proc_open(pid);
    struct proc_syscall now;
    if (!call->known && dir >= 0 && proc_read_syscall(dir, tid, &now) && !now.running)
        *call = now.call;
    return call->known && describe(reader, pid, call, out);
}
