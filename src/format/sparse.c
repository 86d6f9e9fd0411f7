#include "format/sparse.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum {
    BLOCK = 4096
};

static const char zeroes[BLOCK];

struct sparse_writer sparse_writer_on(int fd)
{
    struct stat status;
    return (struct sparse_writer){fd, fstat(fd, &status) == 0 && S_ISREG(status.st_mode), 0};
}

// The length of the leading blocks that are all zero, or that are all not.
static size_t leading_run(const char *data, size_t size, bool zero)
{
    size_t run = 0;
    while (run < size) {
        size_t step = MIN(size - run, (size_t)BLOCK);
        if ((memcmp(data + run, zeroes, step) == 0) != zero)
            break;
        run += step;
    }
    return run;
}

bool sparse_write(struct sparse_writer *writer, const void *data, size_t size)
{
    const char *bytes = data;
    uint64_t offset = writer->size;
    writer->size += size;
    if (!writer->seekable)
        return fd_write_all(writer->fd, data, size);
    for (size_t done = 0; done < size;) {
        done += leading_run(bytes + done, size - done, true);
        size_t run = leading_run(bytes + done, size - done, false);
        if (!fd_pwrite_all(writer->fd, bytes + done, run, offset + done))
            return false;
        done += run;
    }
    return true;
}

bool sparse_skip_to(struct sparse_writer *writer, uint64_t offset)
{
    ASSERT(offset >= writer->size);
    while (!writer->seekable && writer->size < offset)
        if (!sparse_write(writer, zeroes, MIN(offset - writer->size, sizeof zeroes)))
            return false;
    writer->size = offset;
    return true;
}

bool sparse_finish(struct sparse_writer *writer)
{
    return !writer->seekable || ftruncate(writer->fd, (off_t)writer->size) == 0;
}
