#include "format/trace_ring.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"

enum {
    MOST_FILES = 1 << 20,
    SAMPLES = 64,
    SAMPLE_SIZE = 64 * 1024,
};

static DIR *list(int dir)
{
    int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : fdopendir(fd);
}
DEFINE_SCOPED(closedir, DIR *)

static bool number_after(const char *name, const char *prefix, uint64_t *out)
{
    return string_starts(name, prefix) && string_to_u64(name + strlen(prefix), out);
}

void ring_folder_remove(int dir, const char *folder)
{
    SCOPED(closedir) DIR *entries = list(dir);
    uint64_t number;
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        const char *name = entry->d_name;
        if (number_after(name, RING_SEGMENT, &number) || number_after(name, RING_FILE, &number) ||
            string_equal(name, RING_PAGES) || string_equal(name, RING_UNFINISHED))
            unlinkat(dir, name, 0);
    }
    rmdir(folder);
}

struct error *ring_folder_remove_idle(const char *folder)
{
    SCOPED(close) int dir = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir < 0)
        return NULL;
    if (flock(dir, LOCK_EX | LOCK_NB))
        return error_remedy(error_new("another recording is writing to %s", folder),
                            "stop it, or choose another name");
    ring_folder_remove(dir, folder);
    return NULL;
}

static struct error *damaged(const struct ring_folder *ring, const char *what)
{
    return error_remedy(error_new("%s is damaged: %s", ring->path, what),
                        "copy the folder again, or use `hindcast save` on a ring that is live");
}

static struct error *map_part(const struct ring_folder *ring, const char *prefix, uint64_t number,
                              struct mapped_file *out)
{
    SCOPED(free) char *name = xasprintf("%s%" PRIu64, prefix, number);
    int fd = openat(ring->dir, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return error_errno("%s/%s", ring->path, name);
    TRY(mapped_file_adopt(fd, out));
    close(out->fd); // there may be thousands
    out->fd = -1;
    return NULL;
}

typedef struct error *record_visitor(const struct ring_folder *ring, const struct record *record,
                                     void *context);

static struct error *each_keyframe_record(const struct ring_folder *ring,
                                          const struct ring_segment *segment, record_visitor *visit,
                                          void *context)
{
    DEFER(buffer_deinit) struct buffer data = {0};
    vec_each (chunk, &segment->chunks) {
        if (chunk->type != CHUNK_KEYFRAME)
            continue;
        TRY(chunk_decode(segment->file.data, chunk, &data));
        const uint8_t *at = (const uint8_t *)data.data, *end = at + data.size;
        for (struct record record; at < end;) {
            if (!(at = record_get(at, end, &record)))
                return damaged(ring, "a keyframe holds a malformed record");
            TRY(visit(ring, &record, context));
        }
    }
    return NULL;
}

static struct error *measure_record(const struct ring_folder *ring, const struct record *record,
                                    void *context)
{
    (void)ring;
    struct ring_segment *segment = context;
    if (record->kind == RECORD_STORED)
        segment->page_size += record->field[1];
    if (record->kind == RECORD_TIME)
        segment->time_ns = record->field[0];
    return NULL;
}

static struct error *add_segment(struct ring_folder *ring, uint64_t number)
{
    struct ring_segment *segment = vec_push(&ring->segments, (struct ring_segment){0});
    TRY(map_part(ring, RING_SEGMENT, number, &segment->file));
    struct cursor c = trace_chunks(&segment->file);
    for (struct chunk chunk;; vec_push(&segment->chunks, chunk)) {
        TRY(error_wrap(chunk_next(&c, &chunk), "%s/" RING_SEGMENT "%" PRIu64, ring->path, number));
        if (!chunk.type)
            break;
        segment->is_fresh |= chunk.type == CHUNK_KEYFRAME && chunk.key;
        if (chunk.type == CHUNK_EVENTS)
            segment->event_size += CHUNK_HEADER_SIZE + chunk.stored_size;
    }
    TRY(each_keyframe_record(ring, segment, measure_record, segment));
    return segment->time_ns ? NULL : damaged(ring, "a keyframe is incomplete");
}

// A segment is complete once the next one exists, so the list comes before any content.
static struct error *add_segments(struct ring_folder *ring)
{
    SCOPED(closedir) DIR *entries = list(ring->dir);
    uint64_t first = UINT64_MAX, last = 0, number;
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (number_after(entry->d_name, RING_SEGMENT, &number)) {
            first = MIN(first, number);
            last = MAX(last, number);
        }
    }
    if (first > last)
        return error_remedy(error_new("the ring does not hold the program's first state"),
                            "wait until the recording has begun, or record again");
    for (number = first; number <= last; number++)
        TRY(add_segment(ring, number));
    return NULL;
}

static struct error *read_limit(struct ring_folder *ring, const char *trace_path)
{
    mapped_file_close(&ring->facts);
    TRY(mapped_file_open(trace_path, &ring->facts));
    struct cursor c = trace_chunks(&ring->facts);
    struct chunk first;
    TRY(chunk_next(&c, &first));
    ring->limit = first.type == CHUNK_RING ? first.key : 0;
    return NULL;
}

struct error *ring_folder_open(const char *trace_path, struct ring_folder **out)
{
    SCOPED(ring_folder_close) struct ring_folder *ring = xcalloc(1, sizeof *ring);
    SCOPED(free) char *real = realpath(trace_path, NULL);
    ring->path = xasprintf("%s" RING_SUFFIX, real ? real : trace_path);
    ring->dir = open(ring->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    ring->pages = ring->dir < 0 ? -1
                                : openat(ring->dir, RING_PAGES,
                                         O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    SCOPED(error_free)
    struct error *missing =
        ring->pages < 0 || TEMP_FAILURE_RETRY(flock(ring->pages, LOCK_SH))
            ? error_errno("this ring was never finished, and needs %s", ring->path)
            : NULL;
    TRY(read_limit(ring, trace_path));
    if (ring->limit && missing)
        return error_remedy(TAKE(missing),
                            "keep that folder beside the trace, or open the trace "
                            "once where it was recorded, which makes one file of it");
    if (ring->limit) {
        TRY(add_segments(ring));
        TRY(read_limit(ring, trace_path)); // again, for the facts that those segments rely on
    }
    *out = TAKE(ring);
    return NULL;
}

void ring_folder_close(struct ring_folder *ring)
{
    if (!ring)
        return;
    vec_each (segment, &ring->segments) {
        mapped_file_close(&segment->file);
        vec_deinit(&segment->chunks);
    }
    vec_deinit(&ring->segments);
    mapped_file_close(&ring->facts);
    close_scoped(&ring->pages);
    close_scoped(&ring->dir);
    free(ring->path);
    free(ring);
}

static struct error *read_pages(const struct ring_folder *ring, uint64_t offset, size_t size,
                                struct buffer *out)
{
    if (!fd_pread_all(ring->pages, buffer_extend(out, size), size, offset))
        return damaged(ring, "pages are missing");
    return NULL;
}

struct sample {
    uint64_t stride, until_next;
    struct buffer pages;
};

static struct error *sample_record(const struct ring_folder *ring, const struct record *record,
                                   void *context)
{
    struct sample *sample = context;
    if (record->kind != RECORD_STORED)
        return NULL;
    uint64_t size = record->field[1], at = sample->until_next;
    for (; at < size && sample->pages.size < CHUNK_MAX_SIZE - SAMPLE_SIZE; at += sample->stride)
        TRY(read_pages(ring, record->field[2] + at, MIN(size - at, SAMPLE_SIZE), &sample->pages));
    sample->until_next = at - MIN(at, size);
    return NULL;
}

static struct error *estimate_packing(const struct ring_folder *ring, double *share)
{
    const struct ring_segment *newest = vec_last(&ring->segments);
    struct sample sample = {.stride = MAX(newest->page_size / SAMPLES, SAMPLE_SIZE)};
    struct error *err = each_keyframe_record(ring, newest, sample_record, &sample);
    DEFER(buffer_deinit) struct buffer packed = {0};
    struct chunk_encoder *encoder = chunk_encoder_create();
    chunk_encode(encoder, CHUNK_EVENTS, 0, sample.pages.data, sample.pages.size, LEVEL_USUAL,
                 &packed);
    *share = (double)packed.size / (double)(sample.pages.size + 1);
    chunk_encoder_destroy(encoder);
    buffer_deinit(&sample.pages);
    return err;
}

static uint64_t file_size(const struct ring_folder *ring, uint64_t id)
{
    SCOPED(free) char *name = xasprintf(RING_FILE "%" PRIu64, id);
    struct stat status;
    return fstatat(ring->dir, name, &status, 0) ? 0 : status.st_size;
}

// Counts the bytes of a keyframe that no later image has in the same slots.
struct novelty {
    struct map later;
    bool is_image;
    uint64_t piece, signature, piece_size, size;
};

static void end_piece(struct novelty *novelty)
{
    if (!map_find(&novelty->later, novelty->signature))
        novelty->size += novelty->piece_size;
    if (novelty->is_image)
        map_slot(&novelty->later, novelty->signature);
    novelty->signature = novelty->piece_size = 0;
}

static struct error *count_novel(const struct ring_folder *ring, const struct record *record,
                                 void *context)
{
    struct novelty *novelty = context;
    const uint64_t *field = record->field;
    if (record->kind != RECORD_STORED)
        return NULL;
    if (field[1] >> 40)
        return damaged(ring, "pages are missing");
    for (uint64_t done = 0, part; done < field[1]; done += part) {
        uint64_t at = field[0] + done;
        part = MIN(field[1] - done, SHARED_PIECE - at % SHARED_PIECE);
        if (at / SHARED_PIECE != novelty->piece)
            end_piece(novelty);
        novelty->piece = at / SHARED_PIECE;
        const uint64_t words[] = {novelty->signature, at, part, field[2] + done};
        novelty->signature = hash_bytes(words, sizeof words);
        novelty->piece_size += part;
    }
    return NULL;
}

static bool has_images_after(const struct ring_folder *ring, size_t first)
{
    for (size_t i = first + 1; i < ring->segments.count; i++)
        if (ring->segments.items[i].is_fresh)
            return true;
    return false;
}

struct error *ring_folder_estimate(const struct ring_folder *ring, u64_vec *sizes)
{
    double share;
    TRY(estimate_packing(ring, &share));
    DEFER(map_deinit) struct map counted = {0};
    vec_reserve(sizes, ring->segments.count);
    sizes->count = ring->segments.count;
    uint64_t later = ring->facts.size;
    struct novelty novelty = {0};
    bool shares = has_images_after(ring, 0);
    struct error *err = NULL;
    for (size_t i = ring->segments.count; i-- && !err;) {
        const struct ring_segment *segment = &ring->segments.items[i];
        novelty.is_image = segment->is_fresh;
        novelty.size = shares ? 0 : segment->page_size;
        if (shares) {
            err = each_keyframe_record(ring, segment, count_novel, &novelty);
            end_piece(&novelty);
        }
        vec_each (chunk, &segment->chunks)
            if (chunk->type == CHUNK_FILE_USED && !map_slot(&counted, chunk->key)->number++)
                later += file_size(ring, chunk->key);
        later += segment->event_size;
        sizes->items[i] = later + (uint64_t)((double)novelty.size * share);
        if (segment->is_fresh)
            later = sizes->items[i];
    }
    map_deinit(&novelty.later);
    return err;
}

// A trace's ids have no gaps, so a file that the window does without leaves an empty one.
static struct error *write_files(const struct ring_folder *ring, size_t first,
                                 struct trace_output *out)
{
    DEFER(map_deinit) struct map used = {0};
    uint64_t highest = 0;
    for (size_t i = first; i < ring->segments.count; i++) {
        vec_each (chunk, &ring->segments.items[i].chunks) {
            if (chunk->type != CHUNK_FILE_USED)
                continue;
            map_slot(&used, chunk->key);
            highest = MAX(highest, chunk->key);
        }
    }
    if (highest > MOST_FILES)
        return damaged(ring, "a file's id is impossible");
    for (uint64_t id = 1; id <= highest; id++) {
        DEFER(mapped_file_close) struct mapped_file file = {0};
        if (!map_find(&used, id)) {
            trace_output_chunk(out, CHUNK_FILE, id, &(uint64_t){0}, sizeof(uint64_t), 0);
            continue;
        }
        TRY(map_part(ring, RING_FILE, id, &file));
        TRY(trace_output_copy_all(out, &file));
    }
    return NULL;
}

struct image_output {
    struct trace_output *out;
    bool shares; // with other images
    uint64_t piece;
};

static struct error *write_record(const struct ring_folder *ring, const struct record *record,
                                  void *context)
{
    struct image_output *image = context;
    struct trace_output *out = image->out;
    const uint64_t *field = record->field;
    if (record->kind != RECORD_STORED) {
        trace_output_copy_record(out, record);
        return NULL;
    }
    DEFER(buffer_deinit) struct buffer pages = {0};
    for (uint64_t at = 0; at < field[1] && !out->full && !out->failure; at += pages.size) {
        buffer_truncate(&pages, 0);
        uint64_t address = field[0] + at;
        size_t most = image->shares ? SHARED_PIECE - address % SHARED_PIECE : RECORD_MAX_DATA;
        if (image->shares && address / SHARED_PIECE != image->piece)
            trace_output_flush_piece(out);
        image->piece = address / SHARED_PIECE;
        TRY(read_pages(ring, field[2] + at, MIN(field[1] - at, most), &pages));
        trace_output_record(out, RECORD_WRITE, FIELDS(address, WRITE_OF_IMAGE), pages.data,
                            pages.size);
    }
    return NULL;
}

struct error *ring_folder_write(const struct ring_folder *ring, size_t first,
                                struct trace_output *out)
{
    TRY(trace_output_copy_all(out, &ring->facts));
    TRY(write_files(ring, first, out));
    struct image_output image = {out, has_images_after(ring, first), 0};
    for (size_t i = first; i < ring->segments.count; i++) {
        const struct ring_segment *segment = &ring->segments.items[i];
        if (i == first || segment->is_fresh) {
            out->records_type = CHUNK_IMAGE;
            TRY(each_keyframe_record(ring, segment, write_record, &image));
            trace_output_flush(out);
        }
        // A trace has some events even if the program has not moved since.
        if (!segment->event_size)
            trace_output_chunk(out, CHUNK_EVENTS, 0, "", 0, 0);
        vec_each (chunk, &segment->chunks)
            if (chunk->type == CHUNK_EVENTS ||
                (chunk->type == CHUNK_WAIT && chunk == vec_last(&segment->chunks)))
                trace_output_copy(out, segment->file.data, chunk);
    }
    return NULL;
}
