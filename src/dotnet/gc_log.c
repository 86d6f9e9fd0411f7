#include "dotnet/gc_log.h"

#include <inttypes.h>

#include "base/strings.h"
#include "dotnet/eventpipe.h"
#include "dotnet/gc_events.h"
#include "format/type_name.h"

#define NO_COLLECTION SIZE_MAX

enum {
    SUSPENDED_FOR_GC = 1,
    SUSPENDED_FOR_BACKGROUND_GC = 6,
    KIND_BACKGROUND = 1,
    ALLOCATED_LARGE = 1,
    FIRST_TICK_WITH_TYPE = 2,
};

// An event that makes sense only among those of other threads, once all are sorted.
struct gc_moment {
    uint64_t ns;
    size_t arrival;
    uint32_t id;
    struct cursor payload;
};

struct gc_site {
    struct gc_allocation allocation;
    struct cursor stack;
    size_t pointer_size;
};

void gc_log_deinit(struct gc_log *log)
{
    vec_deinit(&log->collections);
    vec_deinit(&log->types);
    vec_deinit(&log->stacks);
    vec_deinit(&log->notes);
    vec_deinit(&log->moments);
    vec_deinit(&log->sites);
    string_map_deinit(&log->site_indexes);
    rundown_deinit(&log->rundown);
    buffer_deinit(&log->text);
    buffer_deinit(&log->key);
    arena_deinit(&log->arena);
}

static struct cursor keep(struct gc_log *log, struct cursor c)
{
    return cursor_over(c.size ? arena_copy(&log->arena, c.data, c.size) : "", c.size);
}

static void add_sample(struct gc_allocation *sum, const struct gc_allocation *more)
{
    sum->bytes += more->bytes;
    sum->large_bytes += more->large_bytes;
    sum->samples += more->samples;
}

static void take_tick(struct gc_log *log, const struct nettrace_event *event)
{
    struct cursor c = event->payload;
    cursor_le32(&c); // the amount, in 32 bits
    bool is_large = cursor_le32(&c) == ALLOCATED_LARGE;
    cursor_le16(&c); // runtime instance
    uint64_t bytes = cursor_le64(&c);
    cursor_bytes(&c, event->pointer_size); // the type's id
    type_name_normalise(nettrace_string(&c, &log->text), &log->key);
    if (c.failed || event->kind->version < FIRST_TICK_WITH_TYPE)
        return;
    buffer_putc(&log->key, '\0');
    buffer_append(&log->key, event->stack.data, event->stack.size);
    union map_value *index = string_map_slot(&log->site_indexes, log->key.data, log->key.size);
    if (!index->number) {
        vec_push(&log->sites, (struct gc_site){
                                  .allocation.type = arena_strdup(&log->arena, log->key.data),
                                  .stack = keep(log, event->stack),
                                  .pointer_size = event->pointer_size,
                              });
        index->number = log->sites.count;
    }
    add_sample(
        &log->sites.items[index->number - 1].allocation,
        &(struct gc_allocation){.bytes = bytes, .large_bytes = is_large ? bytes : 0, .samples = 1});
    log->allocated += bytes;
}

struct error *gc_log_take(void *context, const struct nettrace_event *event)
{
    struct gc_log *log = context;
    bool is_rundown = rundown_take(&log->rundown, event);
    if (!is_rundown || !log->in_rundown) // its first event marks the end of the session
        log->duration_ns = MAX(log->duration_ns, event->ns);
    log->in_rundown |= is_rundown;
    if (!string_equal(event->kind->provider, EVENTPIPE_RUNTIME))
        return NULL;
    switch (event->kind->id) {
    case GC_EVENT_ALLOCATION_TICK:
        take_tick(log, event);
        break;
    case GC_EVENT_START:
    case GC_EVENT_END:
    case GC_EVENT_HEAP_STATS:
    case GC_EVENT_SUSPENDING:
    case GC_EVENT_RESTARTED:
        vec_push(&log->moments, (struct gc_moment){event->ns, log->moments.count, event->kind->id,
                                                   keep(log, event->payload)});
        break;
    default:
        break;
    }
    return NULL;
}

// Indexes are into the collections.
struct timeline {
    struct gc_log *log;
    uint64_t suspended_at;
    bool in_pause;
    size_t pausing;    // which one the pause is for
    size_t background; // under way, while others may come and go
    size_t ended;      // and has yet to tell its sizes
};

static const char *reason_name(uint32_t reason)
{
    static const char *const names[] = {
        "allocation",
        "induced",
        "low memory",
        "empty",
        "large allocation",
        "out of space",
        "out of space for large objects",
        "induced, not forced",
        "stress",
        "induced by low memory",
        "induced, compacting",
        "low memory on the host",
        "provisional full",
        "low memory on the host",
    };
    return reason < COUNT_OF(names) ? names[reason] : "other";
}

static void start_collection(struct timeline *line, struct gc_moment *moment)
{
    struct gc_collection collection = {.start_ns = moment->ns};
    collection.number = cursor_le32(&moment->payload);
    collection.generation = cursor_le32(&moment->payload);
    collection.reason = reason_name(cursor_le32(&moment->payload));
    collection.background = cursor_le32(&moment->payload) == KIND_BACKGROUND;
    if (moment->payload.failed || collection.generation > GENERATION_2)
        return;
    if (!line->in_pause) // it had to wait for another suspension, or began before the trace
        line->suspended_at = moment->ns;
    line->in_pause = true;
    line->pausing = line->log->collections.count;
    if (collection.background)
        line->background = line->pausing;
    vec_push(&line->log->collections, collection);
}

static void end_collection(struct timeline *line, uint32_t number)
{
    const struct gc_collection *all = line->log->collections.items;
    line->ended = NO_COLLECTION;
    if (line->pausing != NO_COLLECTION && all[line->pausing].number == number)
        line->ended = line->pausing;
    if (line->background != NO_COLLECTION && all[line->background].number == number) {
        line->ended = line->background;
        line->background = NO_COLLECTION;
    }
}

static void take_sizes(struct gc_collection *collection, struct cursor *c)
{
    for (size_t i = 0; i < GC_LOG_GENERATIONS; i++) {
        if (i == GENERATION_PINNED) { // added later, after counts of finalizers, pins and handles
            collection->has_sizes = !c->failed;
            cursor_bytes(c, 8 + 8 + 4 + 4 + 4 + 2);
        }
        collection->size_after[i] = cursor_le64(c);
        collection->promoted += cursor_le64(c);
    }
}

static void begin_pause(struct timeline *line, struct gc_moment *moment)
{
    uint32_t reason = cursor_le32(&moment->payload);
    if (line->in_pause || (reason != SUSPENDED_FOR_GC && reason != SUSPENDED_FOR_BACKGROUND_GC))
        return;
    line->in_pause = true;
    line->suspended_at = moment->ns;
    line->pausing = line->background;
}

static void end_pause(struct timeline *line, uint64_t ns)
{
    struct gc_log *log = line->log;
    if (!line->in_pause)
        return;
    line->in_pause = false;
    uint64_t pause = ns - line->suspended_at;
    log->paused_ns += pause;
    log->longest_pause_ns = MAX(log->longest_pause_ns, pause);
    if (line->pausing != NO_COLLECTION)
        log->collections.items[line->pausing].pause_ns += pause;
}

static int compare_moments(const void *a, const void *b)
{
    const struct gc_moment *x = a, *y = b;
    return x->ns != y->ns ? COMPARE(x->ns, y->ns) : COMPARE(x->arrival, y->arrival);
}

static void replay_moments(struct gc_log *log)
{
    struct timeline line = {
        .log = log, .pausing = NO_COLLECTION, .background = NO_COLLECTION, .ended = NO_COLLECTION};
    vec_sort(&log->moments, compare_moments);
    vec_each (moment, &log->moments) {
        if (moment->id == GC_EVENT_SUSPENDING) {
            begin_pause(&line, moment);
        } else if (moment->id == GC_EVENT_RESTARTED) {
            end_pause(&line, moment->ns);
        } else if (moment->id == GC_EVENT_START) {
            start_collection(&line, moment);
        } else if (moment->id == GC_EVENT_END) {
            end_collection(&line, cursor_le32(&moment->payload));
        } else if (line.ended != NO_COLLECTION) {
            take_sizes(&log->collections.items[line.ended], &moment->payload);
            line.ended = NO_COLLECTION;
        }
    }
}

// Also spells the stack into the key by its names, as a method may be compiled several times.
static struct stack name_frames(struct gc_log *log, struct gc_site *site)
{
    size_t count = site->stack.size / site->pointer_size;
    struct frame *frames = arena_alloc(&log->arena, count + 1, sizeof *frames);
    for (size_t i = 0; i < count; i++) {
        frames[i] = rundown_frame(&log->rundown, cursor_uint(&site->stack, site->pointer_size));
        if (frames[i].function)
            buffer_printf(&log->key, "\n%s", frames[i].function);
        else
            buffer_printf(&log->key, "\n%" PRIx64, frames[i].address);
    }
    return (struct stack){.frames = frames, .count = count};
}

static void merge(gc_allocation_vec *sums, struct string_map *indexes, const struct buffer *key,
                  const struct gc_allocation *more)
{
    union map_value *index = string_map_slot(indexes, key->data, key->size);
    if (index->number) {
        add_sample(&sums->items[index->number - 1], more);
    } else {
        vec_push(sums, *more);
        index->number = sums->count;
    }
}

static int compare_allocations(const void *a, const void *b)
{
    const struct gc_allocation *x = a, *y = b;
    return x->bytes != y->bytes ? COMPARE(y->bytes, x->bytes) : strcmp(x->type, y->type);
}

static void sum_allocations(struct gc_log *log)
{
    DEFER(string_map_deinit) struct string_map types = {0};
    DEFER(string_map_deinit) struct string_map stacks = {0};
    vec_each (site, &log->sites) {
        buffer_truncate(&log->key, 0);
        buffer_printf(&log->key, "%s:", site->allocation.type);
        merge(&log->types, &types, &log->key, &site->allocation);
        site->allocation.stack = name_frames(log, site);
        merge(&log->stacks, &stacks, &log->key, &site->allocation);
    }
    vec_sort(&log->types, compare_allocations);
    vec_sort(&log->stacks, compare_allocations);
}

void gc_log_finish(struct gc_log *log, const struct nettrace_summary *stream)
{
    log->stream = *stream;
    replay_moments(log);
    sum_allocations(log);
    if (stream->lost)
        vec_push(&log->notes,
                 arena_printf(&log->arena,
                              "The runtime dropped %" PRIu64 " events, so the figures are too low.",
                              stream->lost));
    if (!stream->complete)
        vec_push(&log->notes, "The trace breaks off: the process died, or the file is cut short.");
    if (log->stacks.count && (!log->in_rundown || !log->rundown.methods.count))
        vec_push(&log->notes,
                 log->rundown.methods.count
                     ? "Methods compiled before it began have no names: the trace lacks the list "
                       "that should end it."
                     : "Methods have no names: the trace lacks the list that should end it.");
}
