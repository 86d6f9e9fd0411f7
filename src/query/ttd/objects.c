// The TTD members of the session, the process, threads and frames, and what positions can do.
#include "query/ttd/objects.h"

#include <math.h>

#include "query/process.h"
#include "replay/position_text.h"

enum {
    MOST_ROWS_CACHED = 250000
};

struct state {
    struct travel *travel;
    struct value *cache; // a record of lists
    size_t rows;
};

static void state_destroy(void *pointer)
{
    struct state *state = pointer;
    value_release(state->cache);
    travel_destroy(state->travel);
    free(state);
}

static size_t read_at(struct query *query, struct position position, uint64_t address, void *out,
                      size_t size)
{
    size_t done;
    query_check(query, travel_read(travel_of(query), position, address, out, size, &done));
    return done;
}

static struct state *state_of(struct query *query)
{
    if (!query->travel.state) {
        struct state *state = query->travel.state = xcalloc(1, sizeof *state);
        state->travel = travel_create(target_timeline(query->scene.target),
                                      symbols_options(query->scene.symbols));
        query->travel.destroy = state_destroy;
        query->read_at = read_at;
    }
    return query->travel.state;
}

struct travel *travel_of(struct query *query)
{
    return state_of(query)->travel;
}

struct keeper {
    struct sink sink, *next;
    struct value *rows;
};

static bool keep_row(struct query *query, struct sink *sink, struct value *row)
{
    struct keeper *keeper = CONTAINER_OF(sink, struct keeper, sink);
    if (keeper->rows->held.count <= MOST_ROWS_CACHED)
        value_hold(keeper->rows, row);
    return sink_give(query, keeper->next, row);
}

void ttd_each_cached(struct query *query, const char *key, struct value *self, struct sink *sink,
                     void (*produce)(struct query *query, struct value *self, struct sink *sink))
{
    POOL_SCOPE(query);
    struct state *state = state_of(query);
    size_t index = state->cache ? record_find(state->cache, key) : SIZE_MAX;
    if (index != SIZE_MAX) {
        value_each(query, value_adopt(query, state->cache->held.items[index]), sink);
        return;
    }
    struct keeper keeper = {{.take = keep_row}, sink, value_list(query)};
    produce(query, self, &keeper.sink);
    size_t count = keeper.rows->held.count;
    if (query->error || keeper.sink.stopped || count > MOST_ROWS_CACHED)
        return;
    if (!state->cache || state->rows + count > MOST_ROWS_CACHED) {
        value_release(state->cache);
        state->cache = value_record(query, &record_class);
        state->cache->references++;
        state->rows = 0;
    }
    state->rows += count + 1;
    record_add(state->cache, query_intern(query, key), keeper.rows);
}

static struct value *system_time(struct query *query, struct position position)
{
    const struct trace_history *history = travel_of(query)->history;
    uint64_t sequence = MIN(position.sequence, history->last.sequence);
    return value_string(query, time_format(history_time_at(history, sequence)).text);
}

static struct value *site_get(struct query *query, struct value *self, unsigned member)
{
    const struct frame *frame = VALUE_DATA(struct frame, self);
    const char *const texts[] = {frame->function, frame->module, frame->file};
    if (member < COUNT_OF(texts))
        return value_string(query, texts[member]);
    if (member == COUNT_OF(texts))
        return frame->line ? value_signed(query, frame->line) : value_null(query);
    return value_address(query, frame->address);
}

static void site_summarise(struct query *query, struct value *self, struct buffer *out)
{
    (void)query;
    const struct frame *frame = VALUE_DATA(struct frame, self);
    process_name_frame(frame, out);
    if (frame->file && frame->line)
        buffer_printf(out, " [%s @ %u]", path_basename(frame->file), frame->line);
}

static const struct value_class site_class = {
    .name = "a frame",
    .members = NAMES("Function", "Module", "File", "Line", "Address"),
    .get = site_get,
    .summarise = site_summarise,
};

static struct value *stack_at(struct query *query, struct position position)
{
    DEFER(vec_deinit) frame_list frames = {0};
    NEED(query_check(query, travel_stack(travel_of(query), position, &frames)));
    struct value *list = value_list(query);
    vec_each (frame, &frames)
        value_hold(list, value_new(query, &site_class, frame, sizeof *frame));
    return list;
}

struct value *row_member(struct query *query, unsigned member, struct position start,
                         struct position end)
{
    const struct history_thread *thread;
    switch (member) {
    case ROW_THREAD:
    case ROW_UNIQUE_THREAD:
        thread = history_thread_at(travel_of(query)->history, start.sequence);
        return value_signed(query, member == ROW_THREAD ? thread->id : (int64_t)thread->unique);
    case ROW_START:
    case ROW_END:
        return value_position(query, member == ROW_START ? start : end);
    case ROW_SYSTEM_START:
        return system_time(query, start);
    case ROW_SYSTEM_END:
        return position_compare(end, POSITION_END) ? system_time(query, end) : value_null(query);
    default:
        return stack_at(query, start);
    }
}

static struct value *range_get(struct query *query, struct value *self, unsigned member)
{
    return value_position(query, VALUE_DATA(struct position, self)[member]);
}

static void range_summarise(struct query *query, struct value *self, struct buffer *out)
{
    (void)query;
    const struct position *ends = VALUE_DATA(struct position, self);
    buffer_printf(out, "[%s, %s]", position_format(ends[0]).text, position_format(ends[1]).text);
}

static const struct value_class range_class = {
    .name = "a range",
    .members = NAMES("MinPosition", "MaxPosition"),
    .get = range_get,
    .summarise = range_summarise,
};

struct value *ttd_range(struct query *query, struct position min, struct position max)
{
    return value_new(query, &range_class, (struct position[]){min, max}, 2 * sizeof min);
}

struct value *ttd_raw(struct query *query, uint64_t bits, struct position position)
{
    return value_hold(value_unsigned(query, bits, INTEGER_HEX), value_position(query, position));
}

bool ttd_position(struct query *query, struct value *value, struct position *out)
{
    const struct trace_history *history = travel_of(query)->history;
    value = NEED(value_load(query, value));
    if (value->class == &position_class && !position_compare(value->position, POSITION_END)) {
        *out = history->last;
        return true;
    }
    DEFER(buffer_deinit) struct buffer text = {0};
    value_summarise(query, value, &(struct value_format){.radix = 'd', .bare = true}, &text);
    return query_check(query, position_parse(history, buffer_text(&text), out));
}

static struct value *seek(struct query *query, struct value *goal)
{
    struct timeline *timeline = travel_of(query)->timeline;
    struct position position;
    bool modules_changed;
    if (!query->host.moved)
        return query_mistake(query, "the position cannot be changed here");
    NEED(ttd_position(query, goal, &position) &&
         query_check(query, timeline_seek(timeline, position)) &&
         query_check(query, trace_target_refresh(query->scene.target, &modules_changed)));
    query->host.moved(query->host.context, modules_changed,
                      trace_target_running(query->scene.target));
    query_refresh(query);
    return value_position(query, timeline->position);
}

static struct value *seek_to(const struct invocation *call)
{
    return seek(call->query, call->count ? call->arguments[0] : call->self);
}

static struct value *to_system_time(const struct invocation *call)
{
    return system_time(call->query, call->self->position);
}

static struct value *position_get(struct query *query, struct value *self, unsigned member)
{
    struct position position;
    NEED(ttd_position(query, self, &position));
    if (member)
        return stack_at(query, position);
    return value_real(query,
                      round(position_percent(travel_of(query)->history, position) * 1e4) / 1e4);
}

static struct value *pin(const struct invocation *call)
{
    struct query *query = call->query;
    struct value *object = call->arguments[0];
    struct position position;
    NEED(ttd_position(query, call->arguments[1], &position));
    if (object->class == &integer_class)
        return ttd_raw(query, object->bits, position);
    if (object->class != &native_class)
        return query_mistake(query, "expected one of the program's values, not %s",
                             value_kind(object));
    struct native native = *native_of(object);
    native.moment = (struct moment){true, position};
    return native_new(query, native);
}

static const struct value_class data_class = {
    .name = "TTD.Data",
    .methods = (const struct method[]){{"Heap", "", 0, 0, ttd_heap, 0}, {0}},
};

static struct value *session_get(struct query *query, struct value *self, unsigned member)
{
    (void)self;
    (void)member;
    return value_new(query, &data_class, NULL, 0);
}

static const struct value_class session_ttd_class = {
    .name = "@$cursession.TTD",
    .members = NAMES("Data"),
    .get = session_get,
    .methods =
        (const struct method[]){
            {"Calls", "\"module!name\" or address, ...", 1, UINT16_MAX, ttd_calls, 0},
            {"Memory", "begin, end [, \"rwec\"]", 1, 3, ttd_memory, false},
            {"MemoryForPositionRange", "begin, end [, \"rwec\"], first, last", 3, 5, ttd_memory,
             true},
            {"PinObjectPosition", "object, position", 2, 2, pin, 0},
            {0},
        },
};

enum {
    PROCESS_LIFETIME,
    PROCESS_POSITION,
    PROCESS_THREADS,
    PROCESS_EVENTS,
};

static struct value *process_get(struct query *query, struct value *self, unsigned member)
{
    (void)self;
    const struct travel *travel = travel_of(query);
    if (member == PROCESS_LIFETIME)
        return ttd_range(query, travel->history->first, travel->history->last);
    if (member == PROCESS_POSITION)
        return value_position(query, travel->timeline->position);
    return member == PROCESS_THREADS ? ttd_threads(query) : ttd_events(query);
}

static const struct value_class process_ttd_class = {
    .name = "@$curprocess.TTD",
    .members = NAMES("Lifetime", "Position", "Threads", "Events"),
    .get = process_get,
    .minor = 1 << PROCESS_THREADS,
    .costly = 1 << PROCESS_EVENTS,
    .methods =
        (const struct method[]){
            {"SetPosition", "percentage or \"1A0:12F\"", 1, 1, seek_to, 0},
            {"NextMemoryAccess", "\"rwec\", address, size, ...", 2, UINT16_MAX, ttd_find_access,
             false},
            {"PrevMemoryAccess", "\"rwec\", address, size, ...", 2, UINT16_MAX, ttd_find_access,
             true},
            {"NextModuleAccess", "[\"module\", ...]", 0, UINT16_MAX, ttd_find_module, false},
            {"PrevModuleAccess", "[\"module\", ...]", 0, UINT16_MAX, ttd_find_module, true},
            {0},
        },
};

static struct value *thread_get(struct query *query, struct value *self, unsigned member)
{
    (void)member;
    return process_get(query, self, PROCESS_POSITION);
}

static const struct value_class thread_ttd_class = {
    .name = "a thread's TTD",
    .members = NAMES("Position"),
    .get = thread_get,
    .methods =
        (const struct method[]){
            {"NextRegisterWrite", "\"register\" [, value]", 1, 2, ttd_find_register, false},
            {"PrevRegisterWrite", "\"register\" [, value]", 1, 2, ttd_find_register, true},
            {0},
        },
};

static const struct value_class frame_ttd_class = {
    .name = "a frame's TTD",
    .methods = (const struct method[]){{"VariableHistory", "", 0, 0, ttd_variable_history, 0}, {0}},
};

static struct value *get_ttd(struct query *query, struct value *self, unsigned member)
{
    (void)member;
    const struct value_class *class = self->class == &session_class   ? &session_ttd_class
                                      : self->class == &process_class ? &process_ttd_class
                                      : self->class == &thread_class  ? &thread_ttd_class
                                                                      : &frame_ttd_class;
    return value_hold(value_new(query, class, NULL, 0), self);
}

static bool is_recording(struct query *query)
{
    return target_timeline(query->scene.target) != NULL;
}

#define EXTEND_WITH_TTD(class)                                                                     \
    static const struct class_extension class##_extension = {                                      \
        &(class), {.members = NAMES("TTD"), .get = get_ttd, .costly = 1}, is_recording};           \
    REGISTER(class_extensions, class##_extension)

EXTEND_WITH_TTD(session_class);
EXTEND_WITH_TTD(process_class);
EXTEND_WITH_TTD(thread_class);
EXTEND_WITH_TTD(frame_class);

static const struct class_extension position_extension = {
    &position_class,
    {.members = NAMES("Percent", "Stack"),
     .get = position_get,
     .costly = 2,
     .methods = (const struct method[]){{"SeekTo", "", 0, 0, seek_to, 0},
                                        {"ToSystemTime", "", 0, 0, to_system_time, 0},
                                        {0}}},
    is_recording,
};
REGISTER(class_extensions, position_extension);
