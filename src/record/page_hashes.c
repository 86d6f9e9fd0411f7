#include "record/page_hashes.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/uio.h>
#include <xxhash.h>

#include "runtime/abi.h"

enum {
    PIECE_SIZE = 128 << 10, // stays in the cache between being copied and being hashed
    LEAST_SHARE = 4 << 20,
    MOST_THREADS = 8,
};

// The same hash with the widest vectors that the processor has. Not every build has it.
__attribute__((weak)) XXH64_hash_t XXH3_64bits_dispatch(const void *data, size_t size);

uint64_t page_hash(const uint8_t *page)
{
    if (!page[0] && !memcmp(page, page + 1, GUEST_PAGE - 1))
        return HASH_OF_ZEROES;
    uint64_t hash = XXH3_64bits_dispatch ? XXH3_64bits_dispatch(page, GUEST_PAGE)
                                         : XXH3_64bits(page, GUEST_PAGE);
    return MAX(hash, HASH_OF_ZEROES + 1);
}

struct piece {
    uint64_t address, size, first_hash;
};

struct work {
    pid_t pid;
    VEC(struct piece) pieces;
    atomic_size_t next;
    uint64_t *hashes;
};

static void *hash_pieces(void *argument)
{
    struct work *work = argument;
    SCOPED(free) uint8_t *bytes = xmalloc(PIECE_SIZE);
    for (size_t i; (i = work->next++) < work->pieces.count;) {
        const struct piece *piece = &work->pieces.items[i];
        ssize_t got = process_vm_readv(work->pid, &(struct iovec){bytes, piece->size}, 1,
                                       &(struct iovec){(void *)piece->address, piece->size}, 1, 0);
        for (ssize_t page = 0; page < got / GUEST_PAGE; page++)
            work->hashes[piece->first_hash + page] = page_hash(bytes + page * GUEST_PAGE);
    }
    return NULL;
}

static size_t threads_for(uint64_t size)
{
    cpu_set_t allowed;
    size_t processors = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    return MIN(size / LEAST_SHARE, MIN(processors, MOST_THREADS));
}

uint64_t *page_hashes_read(pid_t pid, const range_vec *runs)
{
    struct work work = {.pid = pid};
    uint64_t total = 0;
    vec_each (run, runs) {
        for (uint64_t at = run->start, size; at < run->end; at += size, total += size) {
            size = MIN(run->end - at, PIECE_SIZE);
            vec_push(&work.pieces, (struct piece){at, size, total / GUEST_PAGE});
        }
    }
    work.hashes = xcalloc(total / GUEST_PAGE + 1, sizeof *work.hashes);
    pthread_t helpers[MOST_THREADS];
    size_t count = 0, wanted = threads_for(total);
    while (count + 1 < wanted && !pthread_create(&helpers[count], NULL, hash_pieces, &work))
        count++;
    hash_pieces(&work);
    while (count)
        pthread_join(helpers[--count], NULL);
    vec_deinit(&work.pieces);
    return work.hashes;
}
