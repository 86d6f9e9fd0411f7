// Builds an index in one replay. Each keyframe is read from a checkpoint by other threads, while
// the replay runs on.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "replay/keyframe.h"
#include "replay/written.h"

enum {
    KEYFRAME_EVERY_NS = 200000000,
    LEAST_COST_BETWEEN = 20000000, // however slow a busy machine makes the replay
};

struct builder {
    const struct trace_history *history;
    const struct supervisor *supervisor;
    uint64_t most_rate;
    struct engine *engine;

    int fd;
    uint64_t size;
    XXH3_state_t *checksum;
    VEC(struct keyframe) keyframes;
    struct known_pages known;
    uint64_t last_taken_ns, last_size;
    range_vec written; // since the last checkpoint

    // The keyframe that is being read.
    bool capturing, is_baseline;
    struct checkpoint checkpoint; // a copy: the engine's goes if the replay fails
    range_vec written_before;     // from the last keyframe up to it
    pthread_t thread;
    struct keyframe_draft draft;
    struct error *capture_error;
};

static struct error *append(struct builder *builder, const void *data, size_t size)
{
    if (!fd_write_all(builder->fd, data, size))
        return error_remedy(error_errno("cannot write the index"),
                            "free some space, or cap its size with `hindcast index --max-rate`");
    XXH3_64bits_update(builder->checksum, data, size);
    builder->size += size;
    return NULL;
}

// The allowance of the next second may be spent already, but never more than the whole trace's.
static bool can_afford(const struct builder *builder, uint64_t sequence, uint64_t size)
{
    const struct trace_history *history = builder->history;
    uint64_t start = history_time_at(history, history->first.sequence);
    uint64_t until = MIN(history_time_at(history, sequence) + 1000000000,
                         history_time_at(history, history->last.sequence));
    uint64_t listed = (builder->keyframes.count + 1) * sizeof(struct keyframe);
    return (double)(builder->size + size + listed + sizeof(struct index_trailer)) <=
           (double)builder->most_rate * (double)(until - start) / 1e9;
}

static struct error *reopen(const struct builder *builder, int *fd)
{
    SCOPED(free) char *written = xasprintf("/proc/self/fd/%d", builder->fd);
    *fd = open(written, O_RDONLY | O_CLOEXEC);
    return *fd < 0 ? error_errno("cannot read the index back") : NULL;
}

static struct error *draft_keyframe(struct builder *builder)
{
    DEFER(mapped_file_close) struct mapped_file so_far = {0};
    int fd;
    builder->draft = (struct keyframe_draft){0};
    TRY(reopen(builder, &fd));
    TRY(mapped_file_adopt(fd, &so_far));
    return keyframe_capture(&builder->checkpoint, &builder->known,
                            builder->is_baseline ? NULL : &so_far, &builder->draft);
}

static void *capture(void *context)
{
    struct builder *builder = context;
    builder->capture_error = draft_keyframe(builder);
    return NULL;
}

static struct error *begin_capture(struct builder *builder, bool is_baseline)
{
    if (is_baseline) {
        builder->written_before.count = 0;
    } else {
        written_add_pages(&builder->written, builder->engine);
        engine_drop_checkpoint(builder->engine, 0);
        vec_each (range, &builder->written)
            vec_push(&builder->written_before, *range);
        written_sort(&builder->written_before);
    }
    builder->written.count = 0;
    TRY(engine_checkpoint(builder->engine));
    builder->is_baseline = is_baseline;
    builder->last_taken_ns = monotonic_ns();
    struct process_state state = builder->checkpoint.state;
    builder->checkpoint = builder->engine->checkpoints.items[0];
    process_state_copy(&state, &builder->checkpoint.state);
    builder->checkpoint.state = state;
    if ((errno = pthread_create(&builder->thread, NULL, capture, builder)))
        return error_errno("cannot start a thread");
    builder->capturing = true;
    return NULL;
}

static struct error *finish_capture(struct builder *builder)
{
    if (!builder->capturing)
        return NULL;
    pthread_join(builder->thread, NULL);
    builder->capturing = false;
    DEFER(keyframe_draft_deinit) struct keyframe_draft draft = builder->draft;
    TRY(TAKE(builder->capture_error));
    range_vec *written = &builder->written_before;
    draft.keyframe.written = builder->size + draft.bytes.size;
    blob_put(NULL, written->items, written->count * sizeof *written->items, &draft.bytes);
    builder->last_size = builder->is_baseline ? 0 : draft.bytes.size;
    if (!builder->is_baseline) {
        if (!can_afford(builder, draft.keyframe.sequence, draft.bytes.size))
            return NULL;
        TRY(append(builder, draft.bytes.data, draft.bytes.size));
        vec_push(&builder->keyframes, draft.keyframe);
        written->count = 0;
    }
    keyframe_accept(&draft, &builder->known);
    return NULL;
}

static bool is_cancelled(const struct builder *builder)
{
    return supervisor_cancels(builder->supervisor);
}

static bool wants_stop(void *context)
{
    struct builder *builder = context;
    return is_cancelled(builder) || monotonic_ns() - builder->last_taken_ns >= KEYFRAME_EVERY_NS;
}

static void note_record(const struct record *record, void *context)
{
    written_add_record(&((struct builder *)context)->written, record);
}

static void show_progress(const struct builder *builder, uint64_t sequence)
{
    const struct trace_history *history = builder->history;
    uint64_t start = history_cost_at(history, history->first.sequence);
    uint64_t all = history_cost_at(history, history->last.sequence) - start;
    if (builder->supervisor->progress)
        builder->supervisor->progress("indexing",
                                      (double)(history_cost_at(history, sequence) - start + 1) /
                                          (double)(all + 1));
}

static struct error *index_image(struct builder *builder, const struct history_image *image)
{
    const struct trace_history *history = builder->history;
    struct engine *engine = builder->engine;
    uint64_t due = history_cost_at(history, image->first) + LEAST_COST_BETWEEN;
    if (image->end <= image->first + 2 || history_cost_at(history, image->end - 1) < due)
        return NULL;
    known_pages_deinit(&builder->known);
    TRY(engine_start_image(engine, image->chunk));
    TRY(begin_capture(builder, true));
    for (enum stop_reason reason;;) {
        TRY(engine_run(engine, (struct position){image->end - 2, 0}, &reason));
        if (reason != STOPPED_ON_REQUEST)
            return finish_capture(builder);
        if (is_cancelled(builder))
            return cancelled_error();
        uint64_t sequence = engine->position.sequence + 1;
        show_progress(builder, sequence);
        builder->last_taken_ns = monotonic_ns();
        if (history_cost_at(history, sequence) < due)
            continue;
        TRY(finish_capture(builder));
        if (!can_afford(builder, sequence, builder->last_size))
            continue;
        builder->last_taken_ns = monotonic_ns();
        do
            TRY(engine_run(engine, (struct position){sequence, 0}, &reason));
        while (reason == STOPPED_ON_REQUEST && !is_cancelled(builder));
        if (reason == STOPPED_AT_GOAL)
            TRY(begin_capture(builder, false));
        due = history_cost_at(history, sequence) + LEAST_COST_BETWEEN;
    }
}

static struct error *write_index(struct builder *builder)
{
    struct index_header header = {.version = INDEX_VERSION,
                                  .trace_identity = builder->history->trace->identity};
    memcpy(header.magic, INDEX_MAGIC, sizeof header.magic);
    TRY(append(builder, &header, sizeof header));
    vec_each (image, &builder->history->images) {
        struct error *err = index_image(builder, image);
        bool replay_failed = err && !builder->engine->stopped;
        error_free(finish_capture(builder));
        if (!replay_failed)
            TRY(err);
        else // the keyframes before a divergence are sound; going past it will report it
            error_free(err);
    }
    uint64_t count = builder->keyframes.count;
    TRY(append(builder, builder->keyframes.items, count * sizeof(struct keyframe)));
    TRY(append(builder, &count, sizeof count));
    uint64_t checksum = XXH3_64bits_digest(builder->checksum);
    return append(builder, &checksum, sizeof checksum);
}

static void builder_deinit(struct builder *builder)
{
    engine_destroy(builder->engine);
    XXH3_freeState(builder->checksum);
    vec_deinit(&builder->keyframes);
    vec_deinit(&builder->written);
    vec_deinit(&builder->written_before);
    known_pages_deinit(&builder->known);
    process_state_deinit(&builder->checkpoint.state);
    show_progress(builder, builder->history->last.sequence);
}

struct error *index_build(const struct trace_history *history, struct file_store *files,
                          uint64_t most_rate, const struct supervisor *supervisor,
                          struct trace_index *out)
{
    DEFER(builder_deinit)
    struct builder builder = {.history = history,
                              .supervisor = supervisor,
                              .most_rate = most_rate,
                              .checksum = XXH3_createState()};
    XXH3_64bits_reset(builder.checksum);
    TRY(engine_create(history->trace, files, &(struct engine_options){.checkpoints = true},
                      &builder.engine));
    builder.engine->listener = (struct engine_listener){NULL, wants_stop, &builder, note_record};

    SCOPED(free) char *path = xasprintf("%s" INDEX_SUFFIX, history->trace->path);
    DEFER(new_file_close) struct new_file file = {0};
    SCOPED(close) int scratch = -1;
    if (access(history->trace->path, F_OK) == 0)
        error_free(new_file_create(path, true, &file));
    if (!file.path)
        TRY(scratch_file_create(&scratch));
    builder.fd = file.path ? file.fd : scratch;
    TRY(write_index(&builder));

    int fd;
    TRY(reopen(&builder, &fd));
    index_adopt(history, fd, out);
    SCOPED(error_free) struct error *unstored = file.path ? new_file_commit(&file) : NULL;
    out->is_temporary = scratch >= 0 || unstored;
    return NULL;
}
