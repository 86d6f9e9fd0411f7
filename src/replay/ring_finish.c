#include "replay/ring_finish.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/trace_ring.h"
#include "replay/trim.h"

enum {
    ROOM_FOR_FACTS = 256
};

// Of a window that must be replayed to be trimmed.
#define LONGEST_TRIMMED_NS ((uint64_t)60 * 1000000000)

// With all of the memory, if that leaves room for more than the newest segment, which may be empty.
static struct error *write_whole(const struct ring_folder *ring, const char *name,
                                 struct trace_output *out)
{
    DEFER(vec_deinit) u64_vec sizes = {0};
    TRY(ring_folder_estimate(ring, &sizes));
    uint64_t limit = out->limit, allowed = limit;
    out->full = true;
    for (size_t first = 0; out->full && first < MAX(sizes.count - 1, 1); first++) {
        if (sizes.items[first] > allowed)
            continue;
        TRY(trace_output_restart(out, name));
        TRY(ring_folder_write(ring, first, out));
        allowed = sizes.items[first] - limit / 32;
    }
    return NULL;
}

static size_t first_to_trim(const struct ring_folder *ring)
{
    const struct ring_segment *segments = ring->segments.items, *newest = vec_last(&ring->segments);
    size_t first = ring->segments.count - 1;
    uint64_t size = newest->event_size;
    while (first && (segments + first == newest ||
                     (size + segments[first - 1].event_size < ring->limit / 4 * 3 &&
                      newest->time_ns - segments[first - 1].time_ns < LONGEST_TRIMMED_NS)))
        size += segments[--first].event_size;
    return first;
}

// Without a limit, in a file without a name.
static struct error *write_to_scratch(const struct ring_folder *ring, size_t first,
                                      struct mapped_file *file)
{
    int fd;
    TRY(scratch_file_create(&fd));
    DEFER(trace_output_deinit) struct trace_output out = {0};
    trace_output_start(&out, fd, UINT64_MAX);
    out.level = LEVEL_HURRIED;
    struct error *err = ring_folder_write(ring, first, &out);
    if (!err)
        err = trace_output_error(&out, "a temporary file under TMPDIR");
    if (!err)
        return mapped_file_adopt(fd, file);
    close(fd);
    return err;
}

// Closes the ring as soon as it can, since its recorder drops nothing until then.
static struct error *write_window(struct ring_folder **ring, const char *name,
                                  struct trace_output *out)
{
    uint64_t limit = (*ring)->limit;
    out->limit = limit - ROOM_FOR_FACTS;
    TRY(write_whole(*ring, name, out));
    bool trimmed = out->full;
    if (trimmed) {
        struct mapped_file file;
        TRY(write_to_scratch(*ring, first_to_trim(*ring), &file));
        ring_folder_close(TAKE(*ring));
        SCOPED(trace_destroy) struct trace *whole = NULL;
        TRY(trace_adopt(&file, name, &whole));
        TRY(trace_trim(whole, name, out));
    }
    out->limit = limit;
    trace_output_fact(out, "ring=%s", trimmed ? "trimmed" : "whole");
    return trace_output_error(out, name);
}

// Written inside the folder, so that an attempt that is killed leaves nothing else behind.
static struct error *replace_trace(struct ring_folder **ring, int dir, const char *path)
{
    SCOPED(free) char *real = realpath(path, NULL);
    unlinkat(dir, RING_UNFINISHED, 0);
    SCOPED(close)
    int fd = openat(dir, RING_UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !real)
        return error_errno("cannot write %s", path);
    struct stat old;
    if (fstat((*ring)->facts.fd, &old) == 0) // root may be looking at someone's trace
        (void)!fchown(fd, old.st_uid, old.st_gid);
    DEFER(trace_output_deinit) struct trace_output out = {.fd = fd};
    struct error *err = write_window(ring, path, &out);
    // Synced, because the only other copy is about to go.
    if (!err && (fdatasync(fd) || renameat(dir, RING_UNFINISHED, AT_FDCWD, real)))
        err = error_errno("cannot write %s", path);
    unlinkat(dir, RING_UNFINISHED, 0);
    return err;
}

struct error *ring_finish(const char *path)
{
    SCOPED(ring_folder_close) struct ring_folder *ring = NULL;
    TRY(ring_folder_open(path, &ring));
    if (!ring->limit)
        return NULL;
    SCOPED(free) char *folder = xstrdup(ring->path);
    SCOPED(close) int dir = fcntl(ring->dir, F_DUPFD_CLOEXEC, 3);
    TRY(replace_trace(&ring, dir, path));
    ring_folder_close(TAKE(ring));
    SCOPED(close) int pages = openat(dir, RING_PAGES, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    TEMP_FAILURE_RETRY(flock(pages, LOCK_EX)); // after any reader
    ring_folder_remove(dir, folder);
    return NULL;
}

static struct error *copy_whole_chunks(const struct mapped_file *file, const char *name,
                                       struct trace_output *out)
{
    TRY(trace_output_restart(out, name));
    return trace_output_copy_all(out, file);
}

struct error *trace_save(const char *path, int fd, const char *saved_path)
{
    SCOPED(ring_folder_close) struct ring_folder *ring = NULL;
    TRY(ring_folder_open(path, &ring));
    DEFER(trace_output_deinit) struct trace_output out = {.fd = fd, .limit = UINT64_MAX};
    TRY(ring->limit ? write_window(&ring, saved_path, &out)
                    : copy_whole_chunks(&ring->facts, saved_path, &out));
    trace_output_fact(&out, "end=it was saved while the recording went on");
    return trace_output_error(&out, saved_path);
}

// A ring that is live, or that cannot be finished here, is read whole and left as it is.
static struct error *open_ring(const char *path, struct mapped_file *out)
{
    SCOPED(free) char *real = realpath(path, NULL);
    SCOPED(free) char *folder = xasprintf("%s" RING_SUFFIX, real ? real : path);
    SCOPED(close) int dir = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) == 0)
        error_free(ring_finish(path));
    SCOPED(ring_folder_close) struct ring_folder *ring = NULL;
    TRY(ring_folder_open(path, &ring));
    if (ring->limit)
        return write_to_scratch(ring, 0, out);
    *out = ring->facts;
    ring->facts = (struct mapped_file){0};
    return NULL;
}

static const struct ring_opener opener = {open_ring};
REGISTER(ring_openers, opener);
