// The pass over a trace's records that makes its history.
#include <signal.h>
#include <string.h>

#include "replay/history.h"

enum {
    SNAPSHOT_EVERY = 4 << 20 // bytes of records
};

struct reader {
    struct trace_history *history;
    struct process_state *state;
    struct map live;    // OS id → index of the thread, plus one
    uint64_t stop_pc;   // of the last interrupt
    uint64_t last_stop; // the sequence that it ended
    bool in_image;      // its first stop is yet to come
    bool has_intervals;
    size_t running; // index of the thread
};

static struct history_thread *live_thread(struct reader *reader, int64_t id)
{
    const union map_value *index = map_find(&reader->live, id);
    return index ? &reader->history->threads.items[index->number - 1] : NULL;
}

static struct history_thread *thread_in(struct reader *reader, uint64_t slot)
{
    const struct process_state *state = reader->state;
    return slot < state->threads.count ? live_thread(reader, state->threads.items[slot].id) : NULL;
}

static void start_thread(struct reader *reader, int64_t id)
{
    struct trace_history *history = reader->history;
    if (live_thread(reader, id)) // it lives on from the image before
        return;
    struct history_thread thread = {.unique = history->threads.count + 1,
                                    .id = id,
                                    .created = reader->state->clock,
                                    .ended = NEVER,
                                    .first_active = NEVER,
                                    .last_active = NEVER};
    if (history->threads.count)
        memcpy(thread.name, history->threads.items[reader->running].name, sizeof thread.name);
    vec_push(&history->threads, thread);
    map_slot(&reader->live, id)->number = thread.unique;
}

static void end_thread(struct reader *reader, struct history_thread *thread)
{
    if (!thread)
        return;
    thread->ended = reader->state->clock;
    map_remove(&reader->live, thread->id);
}

static void switch_to(struct reader *reader, const struct history_thread *thread)
{
    struct trace_history *history = reader->history;
    if (!thread)
        return;
    reader->running = thread->unique - 1;
    if (history->turns.count && vec_last(&history->turns)->sequence == reader->state->clock)
        history->turns.count--;
    if (!history->turns.count || vec_last(&history->turns)->thread != reader->running)
        vec_push(&history->turns, (struct history_turn){reader->state->clock, reader->running});
}

static bool is_loaded(const struct process_state *state, const struct history_module *module)
{
    const struct traced_mapping *head = process_state_mapping(state, module->start);
    return head && head->file == module->file;
}

static void unload_modules(struct reader *reader, uint64_t start, uint64_t end)
{
    vec_each (module, &reader->history->modules)
        if (module->unloaded == NEVER && module->start >= start && module->start < end &&
            !is_loaded(reader->state, module))
            module->unloaded = reader->state->clock;
}

// A module is a file with executable memory whose start is mapped too.
static void load_module(struct reader *reader, const struct traced_mapping *code)
{
    const struct process_state *state = reader->state;
    if (!code || !code->file || !(code->flags & MAP_FLAG_EXECUTE) ||
        code->flags & MAP_FLAG_VOLATILE)
        return;
    const struct traced_mapping *head = code, *tail = code;
    while (head->offset && head > state->mappings.items && head[-1].file == code->file)
        head--;
    while (tail < vec_last(&state->mappings) && tail[1].file == code->file && tail[1].offset)
        tail++;
    if (head->offset)
        return;
    vec_each (module, &reader->history->modules)
        if (module->unloaded == NEVER && module->start == head->start)
            return;
    vec_push(&reader->history->modules, (struct history_module){code->path, code->file, head->start,
                                                                tail->end, state->clock, NEVER});
}

// What an image shares with the one before lives on; the rest of that one has ended.
static void settle_image(struct reader *reader)
{
    const struct process_state *state = reader->state;
    reader->in_image = false;
    unload_modules(reader, 0, UINT64_MAX);
    vec_each (mapping, &state->mappings)
        load_module(reader, mapping);
    DEFER(map_deinit) struct map present = {0};
    vec_each (thread, &state->threads)
        if (thread->live)
            map_slot(&present, thread->id);
    vec_each (thread, &reader->history->threads)
        if (thread->ended == NEVER && !map_find(&present, thread->id))
            end_thread(reader, thread);
}

static bool holds_fixed_code(const struct process_state *state, uint64_t address)
{
    const struct traced_mapping *mapping = process_state_mapping(state, address);
    return mapping && mapping->flags & MAP_FLAG_EXECUTE &&
           !(mapping->flags & (MAP_FLAG_WRITE | MAP_FLAG_VOLATILE));
}

static void note_code_change(struct reader *reader, uint64_t start, uint64_t size)
{
    vec_push(&reader->history->code_changes,
             (struct code_change){reader->state->clock, start, start + size});
}

static void note_memory(struct reader *reader, const struct record *record, bool changed_code)
{
    const uint64_t *field = record->field;
    uint64_t size = record->kind == RECORD_WRITE ? record->size : field[1];
    if (reader->in_image)
        return;
    if (changed_code || holds_fixed_code(reader->state, field[0]))
        note_code_change(reader, field[0], size);
    if (record->kind == RECORD_REMAP && changed_code)
        note_code_change(reader, field[2], field[3]);
    if (changed_code) {
        unload_modules(reader, field[0], field[0] + size);
        load_module(reader, process_state_mapping(reader->state, field[0]));
    }
}

static void note_signal(struct reader *reader, const uint64_t *field)
{
    struct traced_signal signal = {(int)field[0], (int)unzigzag(field[1]), field[2]};
    bool is_fault = signal.code > 0 && (signal.number == SIGSEGV || signal.number == SIGBUS ||
                                        signal.number == SIGILL || signal.number == SIGFPE);
    vec_push(&reader->history->signals,
             (struct history_signal){reader->last_stop, reader->running, reader->stop_pc, signal,
                                     is_fault, field[3]});
}

// Keeps the times in order, although a wall clock can be set back.
static void note_time(struct trace_history *history, uint64_t sequence, uint64_t ns)
{
    if (history->times.count && vec_last(&history->times)->sequence == sequence)
        history->times.count--;
    if (history->times.count)
        ns = MAX(ns, vec_last(&history->times)->ns);
    vec_push(&history->times, (struct history_time){sequence, ns});
}

static void read_record(struct reader *reader, const struct record *record)
{
    struct trace_history *history = reader->history;
    struct process_state *state = reader->state;
    const uint64_t *field = record->field;
    if (reader->in_image && (record_is_stop(record->kind) || record->kind == RECORD_IMAGE))
        settle_image(reader);
    uint64_t code_changes = state->code_changes;
    process_state_apply(state, record);
    struct history_thread *running = thread_in(reader, state->running);
    if (record_is_stop(record->kind)) {
        reader->last_stop = state->clock - 1;
        reader->stop_pc = record->kind == RECORD_INTERRUPT ? field[STOP_PC] : 0;
        vec_last(&history->images)->end = state->clock;
    } else if (record->kind <= RECORD_DISCARD) {
        note_memory(reader, record, code_changes != state->code_changes);
    } else if (record->kind == RECORD_THREAD_START) {
        start_thread(reader, (int64_t)field[1]);
    } else if (record->kind == RECORD_THREAD_END) {
        end_thread(reader, thread_in(reader, field[0]));
    } else if (record->kind == RECORD_SWITCH) {
        switch_to(reader, running);
    } else if (record->kind == RECORD_NAME) {
        size_t slot = process_state_named(state, record);
        struct history_thread *named = thread_in(reader, slot);
        if (named)
            memcpy(named->name, state->threads.items[slot].name, sizeof named->name);
    } else if (record->kind == RECORD_SIGNAL) {
        note_signal(reader, field);
    } else if (record->kind == RECORD_MARK) {
        const char *label =
            record->size ? string_map_intern(state->strings, record->data, record->size) : "";
        vec_push(&history->marks, (struct history_mark){state->clock, label});
    } else if (record->kind == RECORD_TIME) {
        note_time(history, state->clock, field[0]);
    }
}

static struct error *read_chunk(struct reader *reader, size_t index, const struct buffer *data)
{
    struct trace_history *history = reader->history;
    const struct chunk *chunk = &history->trace->records.items[index];
    const uint8_t *start = (const uint8_t *)data->data, *end = start + data->size;
    struct record record;
    for (const uint8_t *at = start, *next; at < end; at = next) {
        uint64_t clock = reader->state->clock;
        bool begins_image = at == start && chunk->type == CHUNK_IMAGE;
        if (!(next = record_get(at, end, &record)) ||
            begins_image != (record.kind == RECORD_IMAGE) ||
            (!begins_image && !history->images.count))
            return malformed_records(chunk);
        const void *auxv = reader->state->auxv; // interned
        read_record(reader, &record);
        if (reader->state->clock < clock || reader->state->clock >= POSITION_END.sequence / 8)
            return malformed_records(chunk);
        if (begins_image) {
            clock = vec_last(&history->chunks)->sequence = reader->state->clock;
            bool follows_gap = reader->has_intervals && auxv == reader->state->auxv;
            vec_push(&history->images,
                     (struct history_image){clock, clock, index, reader->state->home, follows_gap});
            reader->in_image = true;
        }
    }
    return NULL;
}

static void note_activity(struct trace_history *history)
{
    vec_each (turn, &history->turns) {
        struct history_thread *thread = &history->threads.items[turn->thread];
        thread->first_active = MIN(thread->first_active, turn->sequence);
        thread->last_active =
            turn == vec_last(&history->turns) ? history->last.sequence : turn[1].sequence - 1;
    }
}

struct error *trace_history_read(const struct trace *trace, struct trace_history *out)
{
    *out =
        (struct trace_history){.trace = trace, .end = {.trace = trace, .strings = &out->strings}};
    struct reader reader = {.history = out, .state = &out->end};
    const char *mode = trace_fact(trace, "mode");
    reader.has_intervals = mode && (strstr(mode, "manual") || strstr(mode, "modules"));
    DEFER(buffer_deinit) struct buffer data = {0};
    struct error *err = NULL;
    uint64_t bytes = 0, snapshot_due = 0;
    for (size_t i = 0; i < trace->records.count && !err; i++, bytes += data.size) {
        struct history_chunk *chunk =
            vec_push(&out->chunks, (struct history_chunk){out->end.clock, bytes, NULL});
        if (bytes >= snapshot_due) {
            chunk->state = xcalloc(1, sizeof *chunk->state);
            process_state_copy(chunk->state, &out->end);
            snapshot_due = bytes + SNAPSHOT_EVERY;
        }
        err = trace_read_chunk(trace, &trace->records.items[i], &data);
        err = err ? err : read_chunk(&reader, i, &data);
    }
    if (reader.in_image)
        settle_image(&reader);
    map_deinit(&reader.live);
    TRY(err);
    if (!out->turns.count)
        return error_remedy(error_new("the trace ends before the program's first instruction"),
                            "record it again; `hindcast info` says how this recording ended");
    vec_push(&out->chunks, (struct history_chunk){out->end.clock, bytes, NULL});
    out->first.sequence = out->images.items[0].first;
    out->last.sequence = out->end.clock;
    note_activity(out);
    return NULL;
}
