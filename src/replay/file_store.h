// The content of a trace's files, unpacked on first need where puppets can map it.
#pragma once

#include <pthread.h>

#include "format/trace.h"

// Safe to share between threads.
struct file_store {
    const struct trace *trace;
    int fd, read_only_fd;
    pthread_mutex_t lock;
    struct map places;   // file id → its offset, plus one
    struct map unpacked; // keys of blocks
    uint64_t size;
};

struct error *file_store_init(struct file_store *store, const struct trace *trace);
void file_store_deinit(struct file_store *store); // accepts all zeroes

// Makes part of a file available at *place; *stored is how many whole pages of it exist.
struct error *file_store_load(struct file_store *store, uint64_t file, uint64_t offset,
                              uint64_t size, uint64_t *place, uint64_t *stored);
