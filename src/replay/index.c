#include "replay/index.h"

#include <fcntl.h>
#include <string.h>
#include <xxhash.h>

const char *index_state_name(enum index_state state)
{
    static const char *const names[] = {
        [INDEX_MISSING] = "missing",
        [INDEX_STALE] = "stale",
        [INDEX_DAMAGED] = "damaged",
        [INDEX_READY] = "ready",
    };
    return names[state];
}

bool supervisor_cancels(const struct supervisor *supervisor)
{
    return (supervisor->cancelled && supervisor->cancelled()) ||
           (supervisor->deadline_ns && monotonic_ns() > supervisor->deadline_ns);
}

struct error *cancelled_error(void)
{
    struct error *err = error_new("interrupted");
    err->number = EINTR;
    return err;
}

static bool fits_history(const struct trace_history *history, const struct trace_index *index)
{
    uint64_t last = 0;
    vec_each (keyframe, &index->keyframes) {
        const struct history_image *image = history_image_at(history, keyframe->sequence);
        if (keyframe->sequence <= MAX(last, image->first) || keyframe->sequence >= image->end ||
            keyframe->chunk < image->chunk || keyframe->chunk >= history->trace->records.count)
            return false;
        last = keyframe->sequence;
    }
    return true;
}

static enum index_state read_keyframes(const struct trace_history *history,
                                       struct trace_index *index)
{
    const struct mapped_file *file = &index->file;
    struct index_header header;
    struct index_trailer trailer;
    if (file->size < sizeof header + sizeof trailer)
        return INDEX_DAMAGED;
    size_t end = file->size - sizeof trailer;
    memcpy(&header, file->data, sizeof header);
    memcpy(&trailer, file->data + end, sizeof trailer);
    if (memcmp(header.magic, INDEX_MAGIC, sizeof header.magic) != 0)
        return INDEX_DAMAGED;
    if (header.version != INDEX_VERSION || header.trace_identity != history->trace->identity)
        return INDEX_STALE;
    if (trailer.checksum != XXH3_64bits(file->data, file->size - sizeof trailer.checksum) ||
        trailer.keyframe_count > (end - sizeof header) / sizeof(struct keyframe))
        return INDEX_DAMAGED;
    for (size_t at = end - trailer.keyframe_count * sizeof(struct keyframe); at < end;
         at += sizeof(struct keyframe))
        memcpy(vec_push(&index->keyframes, (struct keyframe){0}), file->data + at,
               sizeof(struct keyframe));
    return fits_history(history, index) ? INDEX_READY : INDEX_DAMAGED;
}

void index_adopt(const struct trace_history *history, int fd, struct trace_index *out)
{
    *out = (struct trace_index){0};
    SCOPED(error_free) struct error *err = mapped_file_adopt(fd, &out->file);
    out->state = err ? INDEX_DAMAGED : read_keyframes(history, out);
    if (out->state != INDEX_READY)
        out->keyframes.count = 0;
}

void index_open(const struct trace_history *history, struct trace_index *out)
{
    SCOPED(free) char *path = xasprintf("%s" INDEX_SUFFIX, history->trace->path);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *out = (struct trace_index){.state = INDEX_MISSING};
    if (fd >= 0)
        index_adopt(history, fd, out);
}

void index_close(struct trace_index *index)
{
    mapped_file_close(&index->file);
    vec_deinit(&index->keyframes);
    *index = (struct trace_index){0};
}
