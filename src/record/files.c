#include "record/files.h"

#include <elf.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/strings.h"

enum {
    SETTLED_SECONDS = 3600,
    FRESH_SECONDS = 60,
    LARGEST_FRESH_VOLATILE = 4 << 20,
    LARGEST_READ_AT_ONCE = 64 << 20,
};

void files_deinit(struct files *files)
{
    map_deinit(&files->known);
    vec_deinit(&files->by_id);
    vec_deinit(&files->free_ids);
    map_deinit(&files->stored);
}

static bool is_elf(int fd)
{
    char magic[SELFMAG];
    return fd_pread_all(fd, magic, sizeof magic, 0) && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static time_t age_of(const struct stat *status)
{
    return time(NULL) - status->st_ctime;
}

static bool is_installed(const char *path, const struct stat *status)
{
    return string_starts(path, "/usr/") || string_starts(path, "/lib") ||
           string_starts(path, "/opt/") || !(status->st_mode & 0222);
}

static bool is_program(int fd)
{
    char magic[2]; // .NET's assemblies begin as Windows programs do
    return is_elf(fd) || (fd_pread_all(fd, magic, sizeof magic, 0) && !memcmp(magic, "MZ", 2));
}

bool file_is_data(int fd, const char *path)
{
    struct stat status;
    return !fstat(fd, &status) && !is_installed(path, &status) && !is_program(fd);
}

// The kernel refuses a lease on a file that anyone has open or mapped for writing.
static bool has_writer(int fd)
{
    SCOPED(free) char *link = xasprintf("/proc/self/fd/%d", fd);
    SCOPED(close) int own = open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return own >= 0 && !fcntl(own, F_SETSIG, SIGURG) && fcntl(own, F_SETLEASE, F_RDLCK) &&
           errno == EAGAIN;
}

// Every access to a volatile mapping is slow, so those that are very unlikely to change count as
// fixed. If one changes after all, the replay reports a divergence.
bool file_is_volatile(int fd, const char *path, unsigned flags)
{
    struct stat status;
    if (fstat(fd, &status) || !S_ISREG(status.st_mode) ||
        (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
        return true;
    if (flags & MAP_FLAG_SHARED)
        return flags & MAP_FLAG_WRITE || !is_installed(path, &status);
    bool fresh = age_of(&status) < FRESH_SECONDS && status.st_size <= LARGEST_FRESH_VOLATILE;
    return file_is_data(fd, path) && (fresh || has_writer(fd));
}

static uint64_t take_id(struct files *files, struct known_file file)
{
    files->added++;
    if (!files->free_ids.count) {
        vec_push(&files->by_id, file);
        return files->by_id.count;
    }
    uint64_t id = files->free_ids.items[--files->free_ids.count];
    files->by_id.items[id - 1] = file;
    return id;
}

static uint64_t identify(struct files *files, const char *path, const struct stat *status)
{
    DEFER(buffer_deinit) struct buffer key = {0};
    uint64_t identity[] = {status->st_dev, status->st_ino, status->st_size, status->st_ctim.tv_sec,
                           status->st_ctim.tv_nsec,
                           // File times are too coarse to show a change made a moment ago.
                           age_of(status) < 2 && !(status->st_mode & 0111) ? files->added : 0};
    buffer_append(&key, identity, sizeof identity);
    buffer_puts(&key, path);
    struct known_file file = {hash_bytes(key.data, key.size), status->st_size};
    union map_value *id = map_slot(&files->known, file.identity);
    if (!id->number) {
        id->number = take_id(files, file);
        struct buffer description = {0};
        uint64_t size = htole64(status->st_size);
        buffer_append(&description, &size, sizeof size);
        buffer_puts(&description, path);
        writer_add(files->writer, CHUNK_FILE, id->number, &description);
    }
    return id->number;
}

static void store_now(struct files *files, int fd, uint64_t id, uint64_t first, uint64_t end)
{
    for (uint64_t block = first; block < end; block++) {
        struct buffer data = {0};
        ssize_t size = pread(fd, buffer_extend(&data, FILE_BLOCK_SIZE), FILE_BLOCK_SIZE,
                             (off_t)(block * FILE_BLOCK_SIZE));
        buffer_truncate(&data, MAX(size, 0));
        writer_add(files->writer, CHUNK_FILE_BLOCK, id << FILE_BLOCK_BITS | block, &data);
    }
}

// A file that has changed lately may change again before the writer gets to it.
static void store(struct files *files, int fd, uint64_t id, uint64_t first, uint64_t end,
                  bool settled)
{
    bool can_wait = settled || (end - first) * FILE_BLOCK_SIZE > LARGEST_READ_AT_ONCE;
    int copy = can_wait ? fcntl(fd, F_DUPFD_CLOEXEC, 3) : -1;
    if (copy >= 0)
        writer_add_blocks(files->writer, copy, id, first, end);
    else
        store_now(files, fd, id, first, end);
}

uint64_t files_add(struct files *files, int fd, const char *path, uint64_t offset, uint64_t size,
                   bool content)
{
    struct stat status = {0};
    fstat(fd, &status);
    uint64_t id = identify(files, path, &status);
    if (!content)
        return id;
    uint64_t end = MIN(offset + size, (uint64_t)status.st_size);
    if (is_elf(fd)) {
        offset = 0;
        end = status.st_size;
    }
    bool settled =
        is_installed(path, &status) || (age_of(&status) > SETTLED_SECONDS && is_program(fd));
    uint64_t end_block = (end + FILE_BLOCK_SIZE - 1) / FILE_BLOCK_SIZE;
    for (uint64_t first = offset / FILE_BLOCK_SIZE, next; first < end_block; first = next + 1) {
        for (next = first;
             next < end_block && !map_slot(&files->stored, id << FILE_BLOCK_BITS | next)->number++;)
            next++;
        if (next > first)
            store(files, fd, id, first, next, settled);
    }
    return id;
}

bool files_hold(const struct files *files, uint64_t id, uint64_t offset, uint64_t size)
{
    if (!id || id > files->by_id.count)
        return false;
    uint64_t end = MIN(offset + size, files->by_id.items[id - 1].size);
    for (uint64_t at = ALIGN_DOWN(offset, FILE_BLOCK_SIZE); at < end; at += FILE_BLOCK_SIZE)
        if (!map_find(&files->stored, id << FILE_BLOCK_BITS | at / FILE_BLOCK_SIZE))
            return false;
    return true;
}

void files_forget(struct files *files, uint64_t id)
{
    const struct known_file *file = &files->by_id.items[id - 1];
    for (uint64_t block = 0; block * FILE_BLOCK_SIZE < file->size; block++)
        map_remove(&files->stored, id << FILE_BLOCK_BITS | block);
    map_remove(&files->known, file->identity);
    vec_push(&files->free_ids, id);
}
