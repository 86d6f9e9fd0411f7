#include "record/writer.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "format/trace_output.h"
#include "runtime/sys.h"

enum {
    DRAIN_EVERY_NS = 100000000, // what a killed recorder loses at most
    MOST_QUEUED_BYTES = 64 << 20,
    MOST_HELD_BYTES = 256 << 20,
};

enum log_fate {
    LOG_WRITTEN,
    LOG_HELD,
    LOG_DROPPED,
};

struct job {
    struct job *next;
    enum chunk_type type;
    uint64_t key;
    struct buffer data;
    int fd; // -1 unless the job is blocks `key` up to `end_key` of this file
    uint64_t end_key;
};

struct writer {
    struct store *store;
    pthread_t thread;
    bool running;
    uint64_t wait_written; // where the log ended then

    pthread_mutex_t lock; // for the rest
    pthread_cond_t changed;
    struct job *first, **last;
    size_t queued_bytes;
    struct record_control *shared;
    const uint8_t *log;
    bool let_go, finishing;
    enum log_fate fate;
    struct job *first_held, **last_held;
    size_t held_bytes;
};

static void run_job(struct writer *writer, struct job *job)
{
    if (job->fd < 0) {
        store_write(writer->store, job->type, job->key, job->data.data, job->data.size,
                    LEVEL_USUAL);
        return;
    }
    char *block = buffer_extend(&job->data, FILE_BLOCK_SIZE);
    for (uint64_t key = job->key; key < job->end_key && !writer_failure(writer); key++) {
        ssize_t size =
            pread(job->fd, block, FILE_BLOCK_SIZE, (off_t)(uint32_t)key * FILE_BLOCK_SIZE);
        if (size > 0)
            store_write(writer->store, CHUNK_FILE_BLOCK, key, block, size, LEVEL_HURRIED);
    }
    close(job->fd);
}

// The program would soon wait for us, so the fuller the ring, the less we compress.
static int level_for(uint64_t backlog)
{
    return backlog < LOG_SIZE / 8 ? LEVEL_USUAL : backlog < LOG_SIZE / 4 ? LEVEL_HURRIED : 0;
}

static void hold_part(struct writer *writer, const uint8_t *records, size_t size)
{
    struct job *job = *writer->last_held = xmalloc(sizeof *job);
    *job = (struct job){.type = CHUNK_EVENTS, .fd = -1};
    buffer_append(&job->data, records, size);
    writer->last_held = &job->next;
    writer->held_bytes += size;
}

// The counters are in memory that the program could scribble on, so they are only trusted to be
// numbers.
static void drain(struct writer *writer, struct record_control *shared, const uint8_t *log,
                  uint64_t head, enum log_fate fate)
{
    uint64_t tail = shared->log_tail;
    int level = level_for(shared->log_head - tail);
    while (tail < head && head - tail <= LOG_SIZE) {
        uint64_t next_lap = ALIGN_DOWN(tail, LOG_SIZE) + LOG_SIZE;
        uint64_t end = head < next_lap ? head : MIN(shared->log_lap_end, next_lap);
        if (end > tail && fate == LOG_WRITTEN)
            store_write(writer->store, CHUNK_EVENTS, 0, log + tail % LOG_SIZE, end - tail, level);
        if (end > tail && fate == LOG_HELD)
            hold_part(writer, log + tail % LOG_SIZE, end - tail);
        shared->log_tail = tail = MIN(head, next_lap);
        shared->log_drained.rings++;
        futex_wake_all(&shared->log_drained.rings);
    }
    uint64_t room = store_log_until_keyframe(writer->store);
    if (room && fate == LOG_WRITTEN)
        shared->keyframe_at = tail + room - 1;
}

// Called with the lock held.
static void hold_log(struct writer *writer)
{
    if (writer->fate == LOG_HELD && writer->shared && writer->held_bytes < MOST_HELD_BYTES &&
        writer->shared->log_head - writer->shared->log_tail >= LOG_SIZE / 16)
        drain(writer, writer->shared, writer->log, writer->shared->log_head, LOG_HELD);
}

// Called and returns with the lock held.
static void run_jobs(struct writer *writer)
{
    for (struct job *job; (job = writer->first);) {
        if (!(writer->first = job->next))
            writer->last = &writer->first;
        size_t size = job->data.size;
        pthread_mutex_unlock(&writer->lock);
        run_job(writer, job);
        buffer_deinit(&job->data);
        free(job);
        pthread_mutex_lock(&writer->lock);
        writer->queued_bytes -= size;
        hold_log(writer);
        pthread_cond_broadcast(&writer->changed);
    }
}

// A program that hangs logs nothing, and the way into its last call is what matters most.
static void write_wait(struct writer *writer, struct record_control *shared)
{
    uint64_t head = shared->log_tail;
    if (head == writer->wait_written || shared->wait.head != head)
        return;
    uint8_t stop[RECORD_MAX_HEAD];
    const uint8_t *end = record_put_head(stop, RECORD_INTERRUPT,
                                         FIELDS(shared->wait.ticks, shared->wait.checksum,
                                                PLACE_CALL, shared->wait.pc, shared->wait.sp),
                                         0);
    if (shared->log_head != head) // the fields may be those of a later call
        return;
    writer->wait_written = head;
    store_write(writer->store, CHUNK_WAIT, 0, stop, end - stop, 0);
}

static void *run(void *argument)
{
    struct writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (!writer->finishing || writer->first) {
        struct record_control *shared = writer->shared;
        bool last_time = writer->let_go;
        unsigned seen = shared ? shared->log_filled.rings : 0;
        uint64_t head = shared ? shared->log_head : 0; // what it refers to is queued by now
        run_jobs(writer);
        if (!shared) {
            if (!writer->shared && !writer->finishing)
                pthread_cond_wait(&writer->changed, &writer->lock);
            continue;
        }
        hold_log(writer);
        enum log_fate fate = writer->fate;
        pthread_mutex_unlock(&writer->lock);
        bool idle = head == shared->log_tail;
        if (fate != LOG_HELD)
            drain(writer, shared, writer->log, head, fate);
        if (fate == LOG_WRITTEN && (idle || last_time))
            write_wait(writer, shared);
        if (!last_time)
            futex_sleep(&shared->log_filled.rings, seen, DRAIN_EVERY_NS);
        pthread_mutex_lock(&writer->lock);
        if (last_time) {
            writer->shared = NULL;
            writer->let_go = false;
            pthread_cond_broadcast(&writer->changed);
        }
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

struct error *writer_create(const struct record_options *options, struct writer **out)
{
    struct store *store;
    TRY(store_create(options, &store));
    struct writer *writer = *out = xcalloc(1, sizeof *writer);
    writer->store = store;
    writer->last = &writer->first;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);

    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    errno = pthread_create(&writer->thread, NULL, run, writer);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    writer->running = !errno;
    return writer->running ? NULL : error_errno("cannot start a thread");
}

// Called with the lock held.
static void wake(struct writer *writer)
{
    pthread_cond_broadcast(&writer->changed);
    if (writer->shared) {
        writer->shared->log_filled.rings++;
        futex_wake_all(&writer->shared->log_filled.rings);
    }
}

static void enqueue(struct writer *writer, struct job job)
{
    struct job *queued = xmalloc(sizeof job);
    *queued = job;
    pthread_mutex_lock(&writer->lock);
    while (writer->queued_bytes > MOST_QUEUED_BYTES)
        pthread_cond_wait(&writer->changed, &writer->lock);
    *writer->last = queued;
    writer->last = &queued->next;
    writer->queued_bytes += job.data.size;
    wake(writer);
    pthread_mutex_unlock(&writer->lock);
}

void writer_add(struct writer *writer, enum chunk_type type, uint64_t key, struct buffer *data)
{
    enqueue(writer, (struct job){.type = type, .key = key, .data = *data, .fd = -1});
    *data = (struct buffer){0};
}

void writer_add_blocks(struct writer *writer, int fd, uint64_t file, uint64_t first, uint64_t end)
{
    uint64_t base = file << FILE_BLOCK_BITS;
    enqueue(writer, (struct job){.key = base + first, .fd = fd, .end_key = base + end});
}

void writer_follow(struct writer *writer, struct record_control *shared, const uint8_t *log)
{
    pthread_mutex_lock(&writer->lock);
    writer->let_go = writer->shared != NULL;
    wake(writer);
    while (writer->shared)
        pthread_cond_wait(&writer->changed, &writer->lock);
    writer->shared = shared;
    writer->log = log;
    wake(writer);
    pthread_mutex_unlock(&writer->lock);
}

void writer_hold_log(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->fate = LOG_HELD;
    writer->last_held = &writer->first_held;
    pthread_mutex_unlock(&writer->lock);
}

void writer_release_log(struct writer *writer, bool wanted)
{
    pthread_mutex_lock(&writer->lock);
    for (struct job *job = TAKE(writer->first_held), *next; job; job = next) {
        next = TAKE(job->next);
        if (!wanted) {
            buffer_deinit(&job->data);
            free(job);
            continue;
        }
        *writer->last = job;
        writer->last = &job->next;
        writer->queued_bytes += job->data.size;
    }
    writer->held_bytes = 0;
    writer->fate = wanted ? LOG_WRITTEN : LOG_DROPPED;
    wake(writer);
    pthread_mutex_unlock(&writer->lock);
}

const struct error *writer_failure(struct writer *writer)
{
    return store_failure(writer->store);
}

struct store_status writer_status(struct writer *writer)
{
    return store_status(writer->store);
}

struct ring *writer_ring(struct writer *writer)
{
    return store_ring(writer->store);
}

static void end_thread(struct writer *writer)
{
    if (!writer->running)
        return;
    writer_follow(writer, NULL, NULL);
    pthread_mutex_lock(&writer->lock);
    writer->finishing = true;
    wake(writer);
    pthread_mutex_unlock(&writer->lock);
    pthread_join(writer->thread, NULL);
    writer->running = false;
}

struct error *writer_finish(struct writer *writer)
{
    end_thread(writer);
    return store_finish(writer->store);
}

void writer_destroy(struct writer *writer)
{
    if (!writer)
        return;
    end_thread(writer);
    store_destroy(writer->store);
    free(writer);
}
