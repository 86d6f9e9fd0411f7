#include "record/twin.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/crew.h"
#include "record/image_writer.h"
#include "record/living.h"
#include "target/pagemap.h"
#include "target/proc.h"

enum {
    LEAST_PROCESS_SIZE = 24 << 20,
    LEAST_MAPPING_SIZE = 64 << 10,
    DEATH_PATIENCE_MS = 10000,
    UNSHARE_DESCRIPTORS = 2,
};

#define MOST_SEARCHED ((uint64_t)16 << 30)

struct twin {
    int dir, pidfd, memory, pagemap;
    struct dirty *dirty;
    struct image *image;
    VEC(struct span) ranges;
    struct image_writer out;
    uint64_t keyframe_at;
    pthread_t thread;
    bool has_thread, is_whole;
    atomic_bool done;
};

static uint64_t number_in(const char *path, int dir, const char *label)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    const char *at = proc_read(dir, 0, path, &text) ? strstr(buffer_text(&text), label) : NULL;
    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

static uint64_t room_in_group(const char *group, const char *limit_name, const char *used_label)
{
    SCOPED(close) int dir = open(group, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    uint64_t limit = number_in(limit_name, dir, ""),
             used = number_in("memory.stat", dir, used_label);
    return !limit ? UINT64_MAX : limit - MIN(limit, used);
}

// In the machine, and in each of the process's control groups.
static uint64_t memory_to_spare(int dir)
{
    uint64_t room = number_in("/proc/meminfo", AT_FDCWD, "MemAvailable:") << 10;
    DEFER(buffer_deinit) struct buffer groups = {0};
    proc_read(dir, 0, "cgroup", &groups);
    for (char *rest = groups.data, *line; (line = strsep(&rest, "\n"));) {
        bool old = strstr(line, ":memory:");
        if (!old && !string_starts(line, "0::"))
            continue;
        char *path = strrchr(line, ':') + 1;
        for (char *slash = path + strlen(path); slash; slash = strrchr(path, '/')) {
            *slash = '\0';
            SCOPED(free) char *group = xasprintf("/sys/fs/cgroup%s%s", old ? "/memory" : "", path);
            uint64_t left = old ? room_in_group(group, "memory.limit_in_bytes", "\ntotal_rss ")
                                : room_in_group(group, "memory.max", "anon ");
            room = MIN(room, left);
        }
    }
    return room;
}

// After unshare(CLONE_NEWPID), the twin would be the namespace's first process, and end it.
static bool forks_into_own_namespace(int process)
{
    char own[64] = "", next[64] = "";
    SCOPED(close) int dir = living_dir(process);
    (void)!readlinkat(dir, "ns/pid", own, sizeof own - 1);
    (void)!readlinkat(dir, "ns/pid_for_children", next, sizeof next - 1);
    return string_equal(own, next);
}

// Each page that the program writes meanwhile exists twice.
bool twin_is_advisable(const struct recorder *recorder)
{
    const struct filters *filters = &recorder->filters;
    SCOPED(close) int dir = living_dir(recorder->dir);
    uint64_t size = number_in("status", dir, "\nRssAnon:") << 10;
    if (size < LEAST_PROCESS_SIZE)
        return false;
    const char *obstacle = NULL;
    if (memory_to_spare(dir) < size)
        obstacle = "there is not enough free memory";
    else if (!forks_into_own_namespace(recorder->dir))
        obstacle = "its children go to another PID namespace";
    else if (!FILTERS_ALLOW(filters, clone, CLONE_FILES) ||
             !FILTERS_ALLOW(filters, exit_group, 0) ||
             !FILTERS_ALLOW(filters, wait4, 1, 0, __WCLONE) ||
             !FILTERS_ALLOW(filters, kill, 1, SIGKILL) ||
             !FILTERS_ALLOW(filters, prctl, PR_SET_NAME) ||
             !FILTERS_ALLOW(filters, close_range, 0, UINT32_MAX, UNSHARE_DESCRIPTORS))
        obstacle = "its seccomp filter may forbid that";
    if (obstacle)
        recorder_note(recorder,
                      "the process waits while its memory is read, because it cannot "
                      "fork a copy: %s",
                      obstacle);
    return !obstacle;
}

static void twin_destroy(struct twin *twin)
{
    if (twin->pidfd >= 0 && !SYS(pidfd_send_signal, twin->pidfd, SIGKILL))
        poll(&(struct pollfd){twin->pidfd, POLLIN, 0}, 1, DEATH_PATIENCE_MS);
    dirty_destroy(twin->dirty);
    close_scoped(&twin->dir);
    close_scoped(&twin->pidfd);
    close_scoped(&twin->memory);
    close_scoped(&twin->pagemap);
    vec_deinit(&twin->ranges);
    free(twin);
}

struct twin *twin_find(struct recorder *recorder, struct image *image)
{
    pid_t pid = image->shared->twin > 0 ? children_find(recorder, image->shared->twin) : 0;
    struct twin *twin = xcalloc(1, sizeof *twin);
    twin->image = image;
    twin->dir = pid ? proc_open(pid) : -1;
    twin->pidfd = pid ? (int)SYS(pidfd_open, pid) : -1;
    twin->memory = proc_open_file(twin->dir, 0, "mem", O_RDONLY);
    twin->pagemap = proc_open_file(twin->dir, 0, "pagemap", O_RDONLY);
    if (twin->pidfd < 0 || twin->memory < 0 || twin->pagemap < 0) {
        twin_destroy(twin);
        image->shared->twin_released = true;
        return NULL;
    }
    SCOPED(close) int score = proc_open_file(twin->dir, 0, "oom_score_adj", O_WRONLY);
    (void)!fd_write_all(score, "1000", 4);
    twin->dirty = dirty_create(twin->dir, pid, twin->memory,
                               recorder->options.ring && !dirty_has_userfault(image->dirty));
    return twin;
}

// After MADV_DONTFORK or MADV_WIPEONFORK it has none, although the program may. The flags are only
// in smaps, which takes longer to read than the fork. The pieces grow, since most heaps are dense.
static bool has_pages(const struct twin *twin, struct span range)
{
    DEFER(vec_deinit) range_vec found = {0};
    uint64_t end = MIN(range.end, range.start + MOST_SEARCHED);
    pagemap_find(twin->pagemap, PAGES_TOUCHED, range.end - LEAST_MAPPING_SIZE, range.end, &found);
    for (uint64_t at = range.start, size = LEAST_MAPPING_SIZE; at < end && !found.count;
         at += size, size *= 2)
        pagemap_find(twin->pagemap, PAGES_TOUCHED, at, MIN(at + size, end), &found);
    return found.count;
}

bool twin_takes(struct twin *twin, const struct mapping *mapping)
{
    const struct region *region = &mapping->region;
    struct span range = {region->start, region->end};
    if (!twin || mapping->inode || !(region->flags & MAP_FLAG_ACCESS) ||
        range.end - range.start < LEAST_MAPPING_SIZE ||
        string_starts(region->path ? region->path : "", "[v"))
        return false;
    if (!has_pages(twin, range))
        return false;
    dirty_protect(twin->image->dirty, range);
    vec_push(&twin->ranges, range);
    return true;
}

static void *read_pages(void *argument)
{
    struct twin *twin = argument;
    uint64_t magic = 0;
    dirty_begin_pass(twin->dirty);
    vec_each (range, &twin->ranges)
        if (!writer_failure(twin->out.writer))
            dirty_scan(twin->dirty, *range, 0, PAGES_OF_ZEROES, &twin->out.pages);
    image_put_end(&twin->out);
    twin->is_whole = fd_pread_all(twin->memory, &magic, sizeof magic,
                                  twin->image->home->address + HOME_PRESENCE);
    // Without all of the memory, the log would only diverge.
    writer_release_log(twin->out.writer, twin->is_whole);
    if (!SYS(pidfd_send_signal, twin->pidfd, SIGKILL))
        poll(&(struct pollfd){twin->pidfd, POLLIN, 0}, 1, DEATH_PATIENCE_MS);
    twin->done = true;
    return NULL;
}

void twin_start(struct twin *twin, const struct image_writer *out)
{
    struct record_control *shared = twin->image->shared;
    twin->out = *out;
    twin->keyframe_at = shared->keyframe_at;
    if (twin->keyframe_at)
        shared->keyframe_at = UINT64_MAX;
    writer_hold_log(out->writer);
    twin->has_thread = !pthread_create(&twin->thread, NULL, read_pages, twin);
    if (!twin->has_thread)
        read_pages(twin);
}

void twin_finish(struct recorder *recorder, struct image *image, bool wait)
{
    struct twin *twin = image->twin;
    if (!twin || (!wait && !twin->done))
        return;
    if (twin->has_thread)
        pthread_join(twin->thread, NULL);
    if (!twin->is_whole) {
        free(recorder->end);
        recorder->end = xstrdup("the copy of its memory was killed before it had been read");
        recorder->stopped_on_request = false;
        recorder->crew->failed = true;
    }
    dirty_adopt(image->dirty, twin->dirty);
    if (image->shared->keyframe_at == UINT64_MAX)
        image->shared->keyframe_at = twin->keyframe_at;
    keyframes_start(recorder, image, twin->out.page_bytes);
    image->twin = NULL;
    twin_destroy(twin);
    image->shared->twin_released = true;
}
