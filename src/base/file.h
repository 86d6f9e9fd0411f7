// Reading files whole or mapped, and writing them so that a failure leaves nothing half done.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct mapped_file {
    const uint8_t *data; // never NULL once open, even for an empty file
    size_t size;
    int fd; // seekable: a pipe's content has been copied to an anonymous file
};

// "-" is standard input.
struct error *mapped_file_open(const char *path, struct mapped_file *out);
// Takes over `fd`, also when it fails.
struct error *mapped_file_adopt(int fd, struct mapped_file *out);
void mapped_file_close(struct mapped_file *file); // accepts all zeroes

// Appends the file's content. Works on /proc files, whose size reads as zero.
// `dirfd` is AT_FDCWD or the folder that a relative path starts in.
struct error *file_read_at(int dirfd, const char *path, struct buffer *out);
struct error *file_read(const char *path, struct buffer *out);

// These retry short transfers. On failure errno is set; the end of the file counts as ENODATA.
MUST_USE bool fd_write_all(int fd, const void *data, size_t size);
MUST_USE bool fd_pwrite_all(int fd, const void *data, size_t size, uint64_t offset);
MUST_USE bool fd_read_all(int fd, void *data, size_t size);
MUST_USE bool fd_pread_all(int fd, void *data, size_t size, uint64_t offset);

// An unnamed file under TMPDIR (else /var/tmp), gone when it is closed.
struct error *scratch_file_create(int *fd);

// A file that appears under its name, with mode 0600, only once it is committed.
// A device or pipe, such as /dev/stdout, is written to directly.
struct new_file {
    int fd;
    char *path;      // NULL when not open
    char *temporary; // NULL when written directly
    bool overwrite;
};

// Refuses an existing file unless `overwrite`, and names --force as the remedy.
struct error *new_file_create(const char *path, bool overwrite, struct new_file *out);
struct error *new_file_commit(struct new_file *file);
void new_file_close(struct new_file *file); // discards it unless committed; accepts all zeroes
