#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/decode.h"

enum {
    COPY_SIZE = 64 * 1024
};

static ssize_t read_some(int fd, void *data, size_t size)
{
    return TEMP_FAILURE_RETRY(read(fd, data, size));
}

// An offset of -1 means the file's own position.
static bool transfer_all(int fd, const void *data, size_t size, off_t offset, bool writing)
{
    for (size_t done = 0; done < size;) {
        char *next = (char *)data + done;
        size_t left = size - done;
        ssize_t n;
        if (offset < 0)
            n = writing ? write(fd, next, left) : read(fd, next, left);
        else
            n = writing ? pwrite(fd, next, left, offset + (off_t)done)
                        : pread(fd, next, left, offset + (off_t)done);
        if (n == 0)
            errno = ENODATA;
        if (n <= 0 && errno != EINTR)
            return false;
        done += MAX(n, 0);
    }
    return true;
}

static bool valid_offset(uint64_t offset)
{
    if (offset > INT64_MAX)
        errno = EINVAL;
    return offset <= INT64_MAX;
}

bool fd_write_all(int fd, const void *data, size_t size)
{
    return transfer_all(fd, data, size, -1, true);
}

bool fd_pwrite_all(int fd, const void *data, size_t size, uint64_t offset)
{
    return valid_offset(offset) && transfer_all(fd, data, size, (off_t)offset, true);
}

bool fd_read_all(int fd, void *data, size_t size)
{
    return transfer_all(fd, data, size, -1, false);
}

bool fd_pread_all(int fd, void *data, size_t size, uint64_t offset)
{
    return valid_offset(offset) && transfer_all(fd, data, size, (off_t)offset, false);
}

struct error *scratch_file_create(int *fd)
{
    const char *folder = getenv("TMPDIR");
    if (!folder || !*folder)
        folder = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    SCOPED(free) char *path = xasprintf("%s/hindcast-XXXXXX", folder);
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0)
        return error_remedy(error_errno("cannot create a temporary file in %s", folder),
                            "set TMPDIR to a writable folder");
    unlink(path);
    return NULL;
}

static struct error *copy_stream(int from, int to)
{
    SCOPED(free) char *block = xmalloc(COPY_SIZE);
    size_t text = 0; // bytes so far, while all could be text
    bool is_text = true;
    for (ssize_t n; (n = read_some(from, block, COPY_SIZE));) {
        if (n < 0)
            return error_errno("cannot read");
        is_text = is_text && decode_is_text(block, n);
        if (is_text && (text += n) > DECODE_LARGEST) // such as a log that is still being followed
            return decode_too_large();
        if (!fd_write_all(to, block, n))
            return error_remedy(error_errno("cannot keep a temporary copy"),
                                "set TMPDIR to a folder with room");
    }
    return NULL;
}

struct error *mapped_file_adopt(int fd, struct mapped_file *out)
{
    SCOPED(close) int owned = fd;
    struct stat status;
    if (fstat(fd, &status))
        return error_errno("cannot read");
    if (S_ISDIR(status.st_mode))
        return error_remedy(error_new("is a folder"), "name a file inside it");
    if ((S_ISCHR(status.st_mode) && !isatty(fd)) || S_ISBLK(status.st_mode))
        return error_remedy(error_new("is a device"), "name a file, or pipe the content in");
    if (!S_ISREG(status.st_mode)) {
        int copy;
        TRY(scratch_file_create(&copy));
        struct error *err = copy_stream(fd, copy);
        if (!err)
            return mapped_file_adopt(copy, out);
        close(copy);
        return err;
    }
    const void *data = "";
    if (status.st_size)
        data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return error_errno("cannot map");
    *out = (struct mapped_file){.data = data, .size = status.st_size, .fd = fd};
    owned = -1;
    return NULL;
}

struct error *mapped_file_open(const char *path, struct mapped_file *out)
{
    bool is_stdin = strcmp(path, "-") == 0;
    int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno("%s", path);
    return error_wrap(mapped_file_adopt(fd, out), "%s", is_stdin ? "standard input" : path);
}

void mapped_file_close(struct mapped_file *file)
{
    if (!file->data)
        return;
    if (file->size)
        munmap((void *)file->data, file->size);
    close(file->fd);
    *file = (struct mapped_file){0};
}

struct error *file_read_at(int dirfd, const char *path, struct buffer *out)
{
    SCOPED(close) int fd = openat(dirfd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno("%s", path);
    for (size_t step = 4096;; step = MIN(2 * step, (size_t)1 << 20)) {
        size_t before = out->size;
        ssize_t n = read_some(fd, buffer_extend(out, step), step);
        buffer_truncate(out, before + MAX(n, 0));
        if (n <= 0)
            return n ? error_errno("%s", path) : NULL;
    }
}

struct error *file_read(const char *path, struct buffer *out)
{
    return file_read_at(AT_FDCWD, path, out);
}

static struct error *already_exists(const char *path)
{
    return error_remedy(error_new("%s already exists", path),
                        "choose another name, or add --force to replace it");
}

struct error *new_file_create(const char *path, bool overwrite, struct new_file *out)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    bool direct = exists && !S_ISREG(status.st_mode);
    if (exists && !direct && !overwrite)
        return already_exists(path);
    SCOPED(free) char *temporary = direct ? NULL : xasprintf("%s.part-XXXXXX", path);
    int fd = direct ? open(path, O_WRONLY | O_CLOEXEC) : mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return error_remedy(error_errno("cannot create %s", path),
                            "name a file in a folder that you can write to");
    *out = (struct new_file){fd, xstrdup(path), TAKE(temporary), overwrite};
    return NULL;
}

struct error *new_file_commit(struct new_file *file)
{
    if (!file->temporary)
        return NULL;
    unsigned flags = file->overwrite ? 0 : RENAME_NOREPLACE;
    int result = renameat2(AT_FDCWD, file->temporary, AT_FDCWD, file->path, flags);
    if (result && errno == EINVAL) // a file system without RENAME_NOREPLACE, such as NFS
        result = link(file->temporary, file->path) || unlink(file->temporary);
    if (result)
        return errno == EEXIST ? already_exists(file->path)
                               : error_errno("cannot create %s", file->path);
    free(TAKE(file->temporary));
    return NULL;
}

void new_file_close(struct new_file *file)
{
    if (!file->path)
        return;
    close(file->fd);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->path);
    *file = (struct new_file){0};
}
