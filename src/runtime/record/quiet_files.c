// A private mapping follows its file until the program writes to a page. Treating each as volatile
// would make it slow to read, so one whose file nobody is writing counts as fixed, and becomes
// volatile at the first sign of a change: before the program can have learnt of it by a call.
#include <fcntl.h>
#include <sys/stat.h>

#include "runtime/record/calls.h"

enum {
    MOST_QUIET_FILES = 64,
    CHECKED_AT_ONCE = 2,
};

static struct quiet_file {
    uint64_t start, size;
    struct stat status;
    char path[512]; // empty once it is lost
} files[MOST_QUIET_FILES];

size_t quiet_file_count;
static size_t next_checked;

static void read_path(int fd, char *path, size_t size)
{
    char link[32] = "/proc/self/fd/", *end = link + sizeof "/proc/self/fd";
    for (int rest = fd; rest; rest /= 10)
        end++;
    do
        *(fd ? --end : end) = (char)('0' + fd % 10);
    while (fd /= 10);
    long length = SYS(readlink, link, path, size - 1);
    path[MAX(length, 0)] = '\0';
}

void quiet_file_add(int fd, uint64_t start, uint64_t size)
{
    bool full = quiet_file_count == MOST_QUIET_FILES;
    struct quiet_file *file = &files[full ? next_checked++ % MOST_QUIET_FILES : quiet_file_count++];
    file->start = start;
    file->size = size;
    SYS(fstat, fd, &file->status);
    read_path(fd, file->path, sizeof file->path);
}

void quiet_files_unmapped(uint64_t start, uint64_t size)
{
    for (size_t i = quiet_file_count; i--;)
        if (files[i].start >= start && files[i].start + files[i].size <= start + size)
            files[i] = files[--quiet_file_count];
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

// The program may have split, moved or protected the mapping, so the recorder looks it up.
static void make_volatile(struct thread *t, size_t index)
{
    uint64_t inode = files[index].status.st_ino, *word = CONTROL->word;
    files[index] = files[--quiet_file_count];
    guards_remove(t, 0, UINT64_MAX);
    for (uint64_t at = 0;;) {
        word[0] = inode;
        word[1] = at;
        if (!ask_or_end(t, REQUEST_FIND_MAPPING) || !word[1])
            return;
        uint64_t start = word[0], size = word[1];
        unsigned access = (unsigned)word[2];
        if (!volatile_is_alias(start) && prepare_change(t, start, size))
            cover(t, start, size, access, 0, 0);
        at = start + size;
    }
}

void quiet_file_opened(struct thread *t, int fd)
{
    struct stat opened;
    if (SYS(fstat, fd, &opened))
        return;
    for (size_t i = quiet_file_count; i--;)
        if (is_same_file(&files[i].status, &opened))
            make_volatile(t, i);
}

static bool has_changed(struct quiet_file *file)
{
    struct stat now;
    if (!file->path[0] || SYS(newfstatat, AT_FDCWD, file->path, &now) ||
        !is_same_file(&now, &file->status)) {
        file->path[0] = '\0';
        return false;
    }
    return now.st_size != file->status.st_size ||
           now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec;
}

void quiet_files_check(struct thread *t, bool all)
{
    for (size_t left = all ? quiet_file_count : MIN(quiet_file_count, CHECKED_AT_ONCE); left--;) {
        size_t index = all ? left : next_checked++ % quiet_file_count;
        if (has_changed(&files[index]))
            make_volatile(t, index);
    }
}
