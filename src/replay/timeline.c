// Opening a timeline, seeking, and reading the process where it stands.
#include "replay/timeline.h"

#include "replay/missing.h"
#include "target/pagemap.h"
#include "target/proc.h"

enum {
    WORTH_AN_INDEX = 600000000 // as history_cost_at() counts
};

static bool is_cancelled(void *context)
{
    const struct timeline *timeline = context;
    return !timeline->uninterruptible && supervisor_cancels(&timeline->supervisor);
}

struct error *timeline_open(struct trace *trace, const struct supervisor *supervisor,
                            struct timeline **out)
{
    SCOPED(timeline_destroy) struct timeline *timeline = xcalloc(1, sizeof *timeline);
    struct recording *recording = &timeline->recording;
    recording->trace = trace;
    timeline->supervisor = *supervisor;
    timeline->traveller = (struct traveller){
        .leaves_checkpoints = true, .cancelled = is_cancelled, .context = timeline};
    TRY(trace_history_read(trace, &recording->history));
    TRY(file_store_init(&recording->files, trace));
    TRY(traveller_init(&timeline->traveller, recording));
    index_open(&recording->history, &recording->index);
    timeline->position = recording->history.first;
    *out = TAKE(timeline);
    return NULL;
}

void timeline_destroy(struct timeline *timeline)
{
    if (!timeline)
        return;
    struct recording *recording = &timeline->recording;
    traveller_deinit(&timeline->traveller);
    index_close(&recording->index);
    file_store_deinit(&recording->files);
    trace_history_deinit(&recording->history);
    trace_destroy(recording->trace);
    free(timeline);
}

struct error *timeline_build_index(struct timeline *timeline, uint64_t most_rate)
{
    struct recording *recording = &timeline->recording;
    struct trace_index index = {0};
    if (recording->open_scans)
        return error_new("the index is in use by a search that has not ended");
    TRY(index_build(&recording->history, &recording->files, most_rate, &timeline->supervisor,
                    &index));
    index_close(&recording->index);
    recording->index = index;
    return NULL;
}

// An index only saves time, so a failure to make one is none of the caller's.
struct error *timeline_want_index(struct timeline *timeline, uint64_t cost)
{
    if (cost < WORTH_AN_INDEX || timeline->recording.index.state == INDEX_READY ||
        timeline->index_tried || timeline->recording.open_scans)
        return NULL;
    struct error *err = timeline_build_index(timeline, INDEX_DEFAULT_RATE);
    if (err && err->number == EINTR)
        return err;
    timeline->index_tried = true;
    error_free(err);
    return NULL;
}

static struct error *go(struct timeline *timeline, struct position goal)
{
    TRY(timeline_want_index(timeline, traveller_cost(&timeline->traveller, goal)));
    return traveller_go(&timeline->traveller, goal);
}

struct error *timeline_seek(struct timeline *timeline, struct position goal)
{
    const struct trace_history *history = timeline_history(timeline);
    TRY(go(timeline, position_compare(goal, history->last) > 0 ? history->last : goal));
    timeline->position = timeline->traveller.engine->position;
    return NULL;
}

struct error *timeline_last_step(struct timeline *timeline, uint64_t sequence, struct position *out)
{
    const struct trace_history *history = timeline_history(timeline);
    struct traveller *traveller = &timeline->traveller;
    *out = history->last;
    if (sequence >= history->last.sequence)
        return NULL;
    TRY(go(timeline, (struct position){sequence, 0}));
    struct engine *engine = traveller->engine;
    engine->previous = engine->position;
    enum stop_reason reason;
    TRY(engine_run(engine, (struct position){engine->position.sequence + 1, 0}, &reason));
    *out = engine->previous;
    return NULL;
}

struct error *timeline_previous(struct timeline *timeline, struct position position,
                                struct position *out)
{
    const struct trace_history *history = timeline_history(timeline);
    if (position_compare(position, history->last) > 0)
        position = history->last;
    if (position_compare(position, history->first) <= 0 || position.steps) {
        *out = position.steps ? (struct position){position.sequence, position.steps - 1}
                              : history->first;
        return NULL;
    }
    const struct history_image *image = history_image_at(history, position.sequence);
    while (image > history->images.items && image->first >= MIN(position.sequence, image->end))
        image--;
    return timeline_last_step(timeline, MIN(position.sequence, image->end) - 1, out);
}

// Searches leave the engine elsewhere.
static struct error *come_back(struct timeline *timeline)
{
    const struct engine *engine = timeline->traveller.engine;
    if (engine->stopped && !position_compare(engine->position, timeline->position))
        return NULL;
    timeline->uninterruptible = true;
    struct error *err = traveller_go(&timeline->traveller, timeline->position);
    timeline->uninterruptible = false;
    return err;
}

struct error *timeline_state(struct timeline *timeline, const struct process_state **out)
{
    *out = &timeline->traveller.engine->state;
    return come_back(timeline);
}

void timeline_touched_pages(struct timeline *timeline, uint64_t start, uint64_t end, range_vec *out)
{
    SCOPED(error_free) struct error *err = come_back(timeline);
    if (err)
        return;
    SCOPED(close) int pagemap = proc_open_to_read(timeline->traveller.engine->puppet, "pagemap");
    start = pagemap_find(pagemap, PAGES_TOUCHED, start, end, out);
    if (start < end)
        ranges_add(out, start, end);
}

// Of memory that others could change, the replay has only the pages that the program looked at.
static uint64_t known_end(struct timeline *timeline, uint64_t address, uint64_t end)
{
    DEFER(vec_deinit) range_vec seen = {0};
    timeline_touched_pages(timeline, page_down(address), page_up(end), &seen);
    return seen.count && seen.items[0].start <= address ? MIN(seen.items[0].end, end) : address;
}

size_t timeline_read(struct timeline *timeline, uint64_t address, void *out, size_t size)
{
    SCOPED(error_free) struct error *err = come_back(timeline);
    struct engine *engine = timeline->traveller.engine;
    size = missing_known_part(&engine->state, address, size);
    uint64_t end = address, wanted = address + MIN(size, UINT64_MAX - address);
    for (bool whole = !err; whole && end < wanted;) {
        const struct traced_mapping *mapping = process_state_mapping(&engine->state, end);
        if (!mapping || !traced_mapping_is_known(mapping))
            break;
        uint64_t next = MIN(mapping->end, wanted);
        end = mapping->flags & MAP_FLAG_VOLATILE ? known_end(timeline, end, next) : next;
        whole = end == next;
    }
    return end > address ? engine_read(engine, address, out, end - address) : 0;
}

size_t timeline_peek(struct timeline *timeline, uint64_t address, void *out, size_t size)
{
    return engine_read(timeline->traveller.engine, address, out, size);
}

struct error *timeline_registers(struct timeline *timeline, size_t slot, struct cpu_state *cpu,
                                 struct packed_vectors *vectors)
{
    TRY(come_back(timeline));
    struct engine *engine = timeline->traveller.engine;
    struct puppet_thread thread;
    size_t size = vectors ? sizeof thread : sizeof thread.cpu;
    if (slot >= MAX_THREADS ||
        engine_read(engine, engine->state.home + HOME_SPARE + slot * sizeof thread, &thread, size) <
            size)
        return error_errno("cannot read the replay's registers");
    *cpu = thread.cpu;
    if (vectors) {
        static struct xsave_layout layout;
        if (!layout.size)
            xsave_layout_read(&layout);
        vectors_pack(&layout, &thread.vectors, vectors);
    }
    return NULL;
}
