#include "record/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "format/trace_output.h"
#include "record/ring.h"
#include "replay/ring_finish.h"

enum {
    ROOM_FOR_FACTS = 2048,  // below the limit, to say why the trace ends
    MOST_SPARED = 64 << 20, // of a file system: the program may need it too
    LOW_SPACE = 256 << 20,
    LOW_SECONDS = 60,
    SPELL_MS = 5000,
};

struct store {
    char *path;
    uint64_t limit;
    uint64_t spell_began_ns, written_before_spell, rates[2];
    void (*warn)(const char *message);
    struct trace_output out;
    struct ring *ring;
    uint64_t last_facts; // their hash
    bool warned, has_threads, reached_limit;
    struct error *_Atomic failure;

    pthread_mutex_t lock;
    struct store_status status;
    uint64_t oldest_ns;
};

struct error *store_create(const struct record_options *options, struct store **out)
{
    // Written in place, so that a recorder that is killed leaves its trace under its name.
    DEFER(new_file_close) struct new_file file = {0};
    TRY(new_file_create(options->path, options->overwrite, &file));
    if (options->ring && !file.temporary)
        return error_remedy(error_new("a ring cannot be kept in %s", options->path),
                            "name an ordinary file");
    SCOPED(ring_destroy) struct ring *ring = NULL;
    if (options->ring)
        TRY(ring_create(options->path, options->max_bytes, options->overwrite, &ring));
    TRY(new_file_commit(&file));
    int fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 3);
    if (fd < 0)
        return error_errno("cannot write %s", options->path);

    struct store *store = *out = xcalloc(1, sizeof *store);
    store->path = xstrdup(options->path);
    store->limit = options->max_bytes ? options->max_bytes : UINT64_MAX;
    store->oldest_ns = store->spell_began_ns = monotonic_ns();
    store->warn = options->warn;
    store->ring = TAKE(ring);
    pthread_mutex_init(&store->lock, NULL);
    trace_output_start(&store->out, fd, store->limit - ROOM_FOR_FACTS);
    if (store->ring)
        trace_output_chunk(&store->out, CHUNK_RING, store->limit, "", 0, 0);
    return NULL;
}

void store_destroy(struct store *store)
{
    if (!store)
        return;
    ring_destroy(store->ring);
    close(store->out.fd);
    trace_output_deinit(&store->out);
    error_free(store->failure);
    free(store->path);
    free(store);
}

// Bytes a second, in the slower of the last two spells: an image is a burst, and no rate.
static uint64_t lasting_rate(struct store *store)
{
    uint64_t now = monotonic_ns(), ms = (now - store->spell_began_ns) / 1000000;
    if (ms >= SPELL_MS) {
        store->rates[0] = store->rates[1];
        store->rates[1] = (store->status.written - store->written_before_spell) / ms * 1000;
        store->written_before_spell = store->status.written;
        store->spell_began_ns = now;
    }
    return MIN(store->rates[0], store->rates[1]);
}

static void warn_if_low(struct store *store, uint64_t available)
{
    uint64_t rate = lasting_rate(store);
    // A ring also needs room for changed pages, and for the trace that it becomes.
    uint64_t most = store->ring ? 3 * store->limit : store->limit;
    if (store->warned || available > MAX(rate * LOW_SECONDS, LOW_SPACE) ||
        available > most - MIN(most, store->status.size))
        return;
    store->warned = true;
    DEFER(buffer_deinit) struct buffer message = {0};
    buffer_printf(&message, "space is running low: %" PRIu64 " MB are left for %s", available >> 20,
                  store->path);
    if (available < rate * LOW_SECONDS)
        buffer_printf(&message, ", about %" PRIu64 " seconds' worth", available / rate);
    buffer_puts(&message, ". The recording will end when they are used");
    store->warn(message.data);
}

static uint64_t available_space(struct store *store)
{
    struct statvfs disk;
    if (fstatvfs(store->out.fd, &disk) || !disk.f_blocks || lseek(store->out.fd, 0, SEEK_CUR) < 0)
        return UINT64_MAX;
    uint64_t left = disk.f_bavail * disk.f_frsize;
    left -= MIN(left, MIN(disk.f_blocks * disk.f_frsize / 32, MOST_SPARED));
    warn_if_low(store, left);
    return left;
}

static struct error *disk_is_full(const struct store *store)
{
    errno = ENOSPC;
    return error_remedy(error_errno("cannot write %s", store->path),
                        "free some space, or record to another file system");
}

// Returns the size of the whole records in the first `most` bytes.
static size_t whole_records(const uint8_t *data, size_t most, bool *has_stop)
{
    const uint8_t *at = data;
    struct record record;
    for (const uint8_t *next; (next = record_get(at, data + most, &record)); at = next)
        *has_stop |= record_is_stop(record.kind);
    return at - data;
}

// Of records that do not all fit, as many as do.
static void write_what_fits(struct store *store, enum chunk_type type, uint64_t key,
                            const uint8_t *data, size_t size, int level)
{
    struct trace_output *out = &store->out;
    bool fitted = trace_output_chunk(out, type, key, data, size, level);
    if (type != CHUNK_EVENTS)
        return;
    if (fitted && !store->has_threads)
        whole_records(data, size, &store->has_threads);
    if (fitted || out->failure)
        return;
    for (size_t most = size / 2, part; most;) {
        bool has_stop = false;
        out->full = false;
        part = whole_records(data, MIN(most, size), &has_stop);
        if (!part || !trace_output_chunk(out, type, 0, data, part, LEVEL_USUAL)) {
            most /= 2;
            continue;
        }
        store->has_threads |= has_stop;
        data += part;
        size -= part;
    }
    out->full = true;
}

static struct error *write_to_file(struct store *store, enum chunk_type type, uint64_t key,
                                   const void *data, size_t size, int level)
{
    struct trace_output *out = &store->out;
    uint64_t room = store->limit - ROOM_FOR_FACTS - out->size, space = available_space(store);
    out->limit = out->size + MIN(room, space);
    write_what_fits(store, type, key, data, size, level);
    if (!out->full)
        return trace_output_error(out, store->path);
    if (space < room)
        return disk_is_full(store);
    store->reached_limit = store->has_threads;
    if (store->has_threads)
        return error_new("the trace reached its limit of %" PRIu64 " MB", store->limit >> 20);
    return error_new("%" PRIu64 " MB do not even hold the program's first state; raise --max-file",
                     store->limit >> 20);
}

static struct error *write_to_ring(struct store *store, enum chunk_type type, uint64_t key,
                                   const void *data, size_t size, int level)
{
    if (available_space(store) < size)
        return disk_is_full(store);
    return ring_write(store->ring, type, key, data, size, level);
}

static void update_status(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    store->status.size = store->status.written = store->out.size;
    if (store->ring)
        ring_measure(store->ring, &store->status, &store->oldest_ns);
    pthread_mutex_unlock(&store->lock);
}

void store_write(struct store *store, enum chunk_type type, uint64_t key, const void *data,
                 size_t size, int level)
{
    struct trace_output *out = &store->out;
    if (type == CHUNK_FACTS && store->ring) { // each image repeats them, and none is ever dropped
        if (store->last_facts == hash_bytes(data, size))
            return;
        store->last_facts = hash_bytes(data, size);
    }
    if (!store->failure && store->ring && type != CHUNK_FACTS) {
        store->failure = write_to_ring(store, type, key, data, size, level);
    } else if (!store->failure) {
        store->failure = write_to_file(store, type, key, data, size, level);
    } else if (type == CHUNK_FACTS) {
        out->limit = store->limit;
        out->full = false;
        out->failure = 0;
        trace_output_chunk(out, type, key, data, size, level);
    }
    update_status(store);
}

uint64_t store_log_until_keyframe(struct store *store)
{
    return store->ring && !store->failure ? ring_log_until_keyframe(store->ring) : 0;
}

struct error *store_finish(struct store *store)
{
    SCOPED(error_free) struct error *failure = atomic_exchange(&store->failure, NULL);
    struct error *unfinished = store->ring ? ring_finish(store->path) : NULL;
    if (unfinished) {
        SCOPED(free)
        char *message =
            xasprintf("the ring could not be made into one file: %s. %s opens as it is, as long as "
                      "%s" RING_SUFFIX " is beside it",
                      unfinished->message, store->path, store->path);
        store->warn(message);
        error_free(unfinished);
    }
    return store->reached_limit ? NULL : TAKE(failure);
}

struct ring *store_ring(struct store *store)
{
    return store->ring;
}

const struct error *store_failure(struct store *store)
{
    return store->failure;
}

struct store_status store_status(struct store *store)
{
    pthread_mutex_lock(&store->lock);
    struct store_status status = store->status;
    status.held_ns = monotonic_ns() - store->oldest_ns;
    pthread_mutex_unlock(&store->lock);
    return status;
}
