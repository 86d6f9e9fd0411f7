// Writing a file front to back so that its runs of zeroes take no room.
#pragma once

#include "base/common.h"

struct sparse_writer {
    int fd;
    bool seekable; // else the zeroes are written out
    uint64_t size; // so far
};

struct sparse_writer sparse_writer_on(int fd); // of an empty file, a pipe or a device

// On failure these set errno.
MUST_USE bool sparse_write(struct sparse_writer *writer, const void *data, size_t size);
MUST_USE bool sparse_skip_to(struct sparse_writer *writer, uint64_t offset);
MUST_USE bool sparse_finish(struct sparse_writer *writer);
