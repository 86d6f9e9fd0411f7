#include "replay/file_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/abi.h"

struct error *file_store_init(struct file_store *store, const struct trace *trace)
{
    *store = (struct file_store){.trace = trace, .fd = memfd_create("hindcast-files", MFD_CLOEXEC)};
    pthread_mutex_init(&store->lock, NULL);
    SCOPED(free) char *path = xasprintf("/proc/self/fd/%d", store->fd);
    store->read_only_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (store->read_only_fd < 0)
        return error_remedy(error_errno("cannot make a memory file"), "mount /proc");
    return NULL;
}

void file_store_deinit(struct file_store *store)
{
    if (!store->trace)
        return;
    close_scoped(&store->fd);
    close_scoped(&store->read_only_fd);
    map_deinit(&store->places);
    map_deinit(&store->unpacked);
}

static struct error *load(struct file_store *store, uint64_t file, uint64_t offset, uint64_t end,
                          uint64_t *place)
{
    union map_value *known = map_slot(&store->places, file);
    if (!known->number) {
        known->number = store->size + 1;
        store->size += ALIGN_UP(store->trace->files.items[file].size, FILE_BLOCK_SIZE);
        if (ftruncate(store->fd, (off_t)store->size))
            return error_errno("cannot unpack the trace's files");
    }
    uint64_t base = known->number - 1;
    *place = base + offset;
    DEFER(buffer_deinit) struct buffer data = {0};
    for (uint64_t block = offset / FILE_BLOCK_SIZE; block * FILE_BLOCK_SIZE < end; block++) {
        const struct chunk *chunk = trace_file_block(store->trace, file, block);
        if (!chunk || map_slot(&store->unpacked, chunk->key)->number++)
            continue;
        TRY(trace_read_chunk(store->trace, chunk, &data));
        if (!fd_pwrite_all(store->fd, data.data, data.size, base + block * FILE_BLOCK_SIZE))
            return error_errno("cannot unpack the trace's files");
    }
    return NULL;
}

struct error *file_store_load(struct file_store *store, uint64_t file, uint64_t offset,
                              uint64_t size, uint64_t *place, uint64_t *stored)
{
    uint64_t file_size =
        file < store->trace->files.count ? store->trace->files.items[file].size : 0;
    *place = 0;
    *stored = offset < file_size ? MIN(size, page_up(file_size - offset)) : 0;
    if (!*stored)
        return NULL;
    pthread_mutex_lock(&store->lock);
    struct error *err = load(store, file, offset, offset + *stored, place);
    pthread_mutex_unlock(&store->lock);
    return err;
}
