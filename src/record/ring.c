#include "record/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record/ring_pages.h"
#include "runtime/abi.h"

enum {
    MOST_SEGMENTS = 10000,
    MOST_COMPRESSION = 64,
    RUNNING_PER_PAUSE = 30,
};

// A window can start only at a keyframe or after a replay from one, so even a program that logs
// little gets them.
#define LONGEST_SEGMENT_NS ((uint64_t)60 * 1000000000)

struct segment {
    uint64_t number, started_ns;
    uint64_t size;       // with the files that came in meanwhile
    u64_vec last_needed; // the slots that the next keyframe does without
};

struct ring_file {
    uint64_t size;      // in the folder; 0 if it is not there
    uint64_t last_used; // a segment's number
};

struct ring {
    char *folder;
    int dir; // locked while we record
    uint64_t limit, written;
    VEC(struct segment) segments; // oldest first
    struct ring_pages pages;
    VEC(struct ring_file) files; // by id
    struct trace_output file_out;

    // The newest segment.
    uint64_t number, paused_ns;
    uint64_t worth_size, worth_ns; // how long it should be, for what its keyframe cost
    struct trace_output out;
    bool in_keyframe, pages_listed;
    uint64_t changed_bytes;           // in its keyframe
    uint64_t raw_bytes, stored_bytes; // of its events
    uint64_t compression;             // as last seen

    struct process_state state;
    struct trace names; // the state's idea of the files, which needs no paths
    struct string_map strings;
};

static struct error *write_failed(const struct ring *ring)
{
    return error_remedy(error_errno("cannot write in %s", ring->folder),
                        "free some space, or record to another file system");
}

static int open_part(const struct ring *ring, const char *name, int flags)
{
    return openat(ring->dir, name, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
}

static struct error *make_folder(struct ring *ring, bool overwrite)
{
    if (overwrite)
        TRY(ring_folder_remove_idle(ring->folder));
    if (mkdir(ring->folder, 0700))
        return error_remedy(error_errno("cannot create %s", ring->folder),
                            "choose another name, or add --force to replace it");
    ring->dir = open(ring->folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (ring->dir < 0 || flock(ring->dir, LOCK_EX) ||
        (ring->pages.fd = open_part(ring, RING_PAGES, O_EXCL)) < 0)
        return write_failed(ring);
    return NULL;
}

struct error *ring_create(const char *trace_path, uint64_t limit, bool overwrite, struct ring **out)
{
    SCOPED(ring_destroy) struct ring *ring = xcalloc(1, sizeof *ring);
    ring->folder = xasprintf("%s" RING_SUFFIX, trace_path);
    ring->limit = limit;
    ring->compression = 1;
    ring->dir = ring->pages.fd = ring->out.fd = -1;
    ring->state.trace = &ring->names;
    ring->state.strings = &ring->strings;
    TRY(make_folder(ring, overwrite));
    *out = TAKE(ring);
    return NULL;
}

void ring_destroy(struct ring *ring)
{
    if (!ring)
        return;
    if (ring->dir >= 0 && !ring->segments.count)
        ring_folder_remove(ring->dir, ring->folder);
    vec_each (segment, &ring->segments)
        vec_deinit(&segment->last_needed);
    vec_deinit(&ring->segments);
    vec_deinit(&ring->files);
    vec_deinit(&ring->names.files);
    ring_pages_deinit(&ring->pages);
    close_scoped(&ring->out.fd);
    close_scoped(&ring->dir);
    trace_output_deinit(&ring->out);
    trace_output_deinit(&ring->file_out);
    process_state_deinit(&ring->state);
    string_map_deinit(&ring->strings);
    free(ring->folder);
    free(ring);
}

uint64_t ring_least_interval(uint64_t limit)
{
    return limit / 8;
}

// Costly keyframes come less often. The ring still holds three segments, although each runs a
// little over; or two, if the memory is too large for the trace to start at a keyframe anyway.
static uint64_t interval(const struct ring *ring)
{
    bool will_be_trimmed = ring->pages.taken.count * GUEST_PAGE > 2 * ring->limit;
    uint64_t most = ring->limit / 16 * 15 / (will_be_trimmed ? 2 : 3);
    return MAX(ring_least_interval(ring->limit), MIN(ring->worth_size, most));
}

static bool has_room_for_segment(const struct ring *ring)
{
    uint64_t history = interval(ring), changed = ring->changed_bytes;
    vec_each (segment, &ring->segments) {
        history += segment->size;
        changed += segment->last_needed.count * GUEST_PAGE;
    }
    return history <= ring->limit && changed <= ring->limit && ring->segments.count < MOST_SEGMENTS;
}

// Nothing goes while someone copies the window.
static bool exclude_readers(const struct ring *ring)
{
    return flock(ring->pages.fd, LOCK_EX | LOCK_NB) == 0;
}

static void drop_oldest_segments(struct ring *ring)
{
    if (!exclude_readers(ring))
        return;
    while (ring->segments.count > 1 && !has_room_for_segment(ring)) {
        struct segment *oldest = ring->segments.items;
        SCOPED(free) char *name = xasprintf(RING_SEGMENT "%" PRIu64, oldest->number);
        if (unlinkat(ring->dir, name, 0) && errno != ENOENT)
            break;
        ring_pages_release(&ring->pages, &oldest->last_needed);
        vec_deinit(&oldest->last_needed);
        memmove(oldest, oldest + 1, --ring->segments.count * sizeof *oldest);
    }
    ring_pages_shrink(&ring->pages);
    flock(ring->pages.fd, LOCK_UN);
}

static void drop_unused_files(struct ring *ring, u64_vec *dropped)
{
    if (!ring->segments.count || !exclude_readers(ring))
        return;
    for (uint64_t id = 1; id < ring->files.count; id++) {
        struct ring_file *file = &ring->files.items[id];
        if (!file->size || file->last_used >= ring->segments.items[0].number)
            continue;
        SCOPED(free) char *name = xasprintf(RING_FILE "%" PRIu64, id);
        unlinkat(ring->dir, name, 0);
        *file = (struct ring_file){0};
        vec_push(dropped, id);
    }
    flock(ring->pages.fd, LOCK_UN);
}

static struct error *write_file_part(struct ring *ring, enum chunk_type type, uint64_t key,
                                     const void *data, size_t size, int level)
{
    uint64_t id = type == CHUNK_FILE ? key : key >> FILE_BLOCK_BITS;
    while (ring->files.count <= id) {
        vec_push(&ring->files, (struct ring_file){0});
        vec_push(&ring->names.files, (struct trace_file){.path = ""});
    }
    struct ring_file *file = &ring->files.items[id];
    SCOPED(free) char *name = xasprintf(RING_FILE "%" PRIu64, id);
    SCOPED(close) int fd = open_part(ring, name, file->size ? O_APPEND : O_TRUNC);
    if (fd < 0)
        return write_failed(ring);
    struct trace_output *out = &ring->file_out;
    if (!file->size)
        trace_output_start(out, fd, UINT64_MAX);
    else
        out->size = file->size;
    out->fd = fd;
    trace_output_chunk(out, type, key, data, size, level);
    if (!ring->in_keyframe && ring->segments.count)
        vec_last(&ring->segments)->size += out->size - file->size;
    ring->written += out->size - file->size;
    file->size = out->size;
    return trace_output_error(out, ring->folder);
}

static struct error *begin_segment(struct ring *ring, bool is_fresh)
{
    if (ring->in_keyframe)
        return error_new("the program's state did not arrive whole");
    drop_oldest_segments(ring);
    close_scoped(&ring->out.fd);
    ring->out.fd = open_part(ring, RING_UNFINISHED, O_TRUNC);
    if (ring->out.fd < 0)
        return write_failed(ring);
    trace_output_start(&ring->out, ring->out.fd, UINT64_MAX);
    ring->out.records_type = CHUNK_KEYFRAME;
    ring->out.records_key = is_fresh;
    ring->number++;
    ring->in_keyframe = true;
    ring->pages_listed = false;
    ring->changed_bytes = ring->raw_bytes = ring->stored_bytes = 0;
    return NULL;
}

static void weigh_keyframe(struct ring *ring)
{
    const struct segment *last = vec_last(&ring->segments);
    double rate = (double)last->size / (double)(ring->paused_ns - last->started_ns + 1);
    ring->worth_ns = (monotonic_ns() - ring->paused_ns) * RUNNING_PER_PAUSE;
    double size = MIN(rate * (double)ring->worth_ns, (double)ring->limit);
    ring->worth_size = MAX(ring->changed_bytes, (uint64_t)size);
}

static struct error *complete_keyframe(struct ring *ring)
{
    SCOPED(free) char *name = xasprintf(RING_SEGMENT "%" PRIu64, ring->number);
    if (!trace_output_flush(&ring->out))
        return trace_output_error(&ring->out, ring->folder);
    if (renameat(ring->dir, RING_UNFINISHED, ring->dir, name))
        return write_failed(ring);
    ring->in_keyframe = false;
    ring->written += ring->changed_bytes;
    if (ring->out.records_key) // a whole image says nothing about how fast pages change
        ring->changed_bytes = 0;
    else
        weigh_keyframe(ring);
    vec_push(&ring->segments,
             (struct segment){.number = ring->number, .started_ns = monotonic_ns()});
    return NULL;
}

static void follow(struct ring *ring, const struct record *record)
{
    process_state_apply(&ring->state, record);
    uint64_t id = record->kind == RECORD_MAP ? record->field[3] : 0;
    if (id && id < ring->files.count && ring->files.items[id].last_used != ring->number) {
        ring->files.items[id].last_used = ring->number;
        trace_output_chunk(&ring->out, CHUNK_FILE_USED, id, "", 0, 0);
    }
}

// A new interval's image comes whole, but is mostly as the last one.
static bool add_pages(struct ring *ring, uint64_t address, const uint8_t *bytes, size_t size)
{
    size_t written = 0;
    for (size_t at = 0; ring->out.records_key && at < size; at += GUEST_PAGE) {
        if (!ring_pages_hold(&ring->pages, address + at, bytes + at))
            continue;
        if (!ring_pages_write(&ring->pages, address + written, bytes + written, at - written))
            return false;
        ring_pages_keep(&ring->pages, address + at, GUEST_PAGE);
        ring->changed_bytes += at - written;
        written = at + GUEST_PAGE;
    }
    ring->changed_bytes += size - written;
    return ring_pages_write(&ring->pages, address + written, bytes + written, size - written);
}

static struct error *add_to_keyframe(struct ring *ring, const struct record *record)
{
    const uint64_t *field = record->field;
    bool is_memory = !ring->pages_listed && (field[0] | record->size) % GUEST_PAGE == 0;
    if (is_memory && record->kind == RECORD_WRITE)
        return add_pages(ring, field[0], record->data, record->size) ? NULL : write_failed(ring);
    if (is_memory && record->kind == RECORD_KEPT) {
        ring_pages_keep(&ring->pages, field[0], field[1]);
        return NULL;
    }
    if (record->kind == RECORD_THREAD_START && !ring->pages_listed) {
        DEFER(vec_deinit) u64_vec none = {0};
        ring_pages_commit(&ring->pages, &ring->out,
                          ring->segments.count ? &vec_last(&ring->segments)->last_needed : &none);
        ring->pages_listed = true;
    }
    trace_output_copy_record(&ring->out, record);
    return record->kind == RECORD_TIME ? complete_keyframe(ring) : NULL;
}

static struct error *write_events(struct ring *ring, const uint8_t *data, size_t size, int level)
{
    uint64_t before = ring->out.size;
    trace_output_chunk(&ring->out, CHUNK_EVENTS, 0, data, size, level);
    uint64_t stored = ring->out.size - before;
    vec_last(&ring->segments)->size += stored;
    ring->written += stored;
    ring->raw_bytes += size;
    ring->stored_bytes += stored;
    ring->compression = MIN(ring->raw_bytes / (ring->stored_bytes + 1), MOST_COMPRESSION);
    ring->compression = MAX(ring->compression, 1);
    return trace_output_error(&ring->out, ring->folder);
}

struct error *ring_write(struct ring *ring, enum chunk_type type, uint64_t key, const void *data,
                         size_t size, int level)
{
    if (type == CHUNK_FILE || type == CHUNK_FILE_BLOCK)
        return write_file_part(ring, type, key, data, size, level);
    if (type == CHUNK_WAIT) {
        trace_output_chunk(&ring->out, type, key, data, size, level);
        return trace_output_error(&ring->out, ring->folder);
    }
    if (type != CHUNK_EVENTS)
        TRY(begin_segment(ring, type == CHUNK_IMAGE));
    if (!size)
        return NULL;
    const uint8_t *events = data, *end = events + size;
    struct record record;
    for (const uint8_t *at = data, *next; at < end; at = next) {
        if (!(next = record_get(at, end, &record)))
            return error_new("the program has overwritten the recorder's log");
        follow(ring, &record);
        if (ring->in_keyframe) {
            TRY(add_to_keyframe(ring, &record));
            events = next;
        }
    }
    return events < end ? write_events(ring, events, end - events, level) : NULL;
}

uint64_t ring_log_until_keyframe(const struct ring *ring)
{
    if (ring->in_keyframe || !ring->segments.count)
        return 0;
    const struct segment *newest = vec_last(&ring->segments);
    if (newest->size >= interval(ring) ||
        monotonic_ns() - newest->started_ns > MAX(LONGEST_SEGMENT_NS, ring->worth_ns))
        return 1;
    return (interval(ring) - newest->size) * ring->compression;
}

uint64_t ring_prepare_keyframe(struct ring *ring, struct process_state *state,
                               u64_vec *dropped_files)
{
    ring->paused_ns = monotonic_ns();
    drop_unused_files(ring, dropped_files);
    state->clock = ring->state.clock;
    state->pid = ring->state.pid;
    state->auxv = ring->state.auxv;
    state->auxv_size = ring->state.auxv_size;
    vec_each (mapping, &ring->state.mappings)
        vec_push(&state->mappings, *mapping);
    return interval(ring) * ring->compression;
}

void ring_measure(const struct ring *ring, struct store_status *status, uint64_t *oldest_ns)
{
    status->written = ring->written;
    status->size = 0;
    status->base_size = ring->pages.taken.count * GUEST_PAGE;
    vec_each (segment, &ring->segments)
        status->size += segment->size;
    vec_each (file, &ring->files)
        status->base_size += file->size;
    if (ring->segments.count)
        *oldest_ns = ring->segments.items[0].started_ns;
}
