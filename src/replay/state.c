#include "replay/state.h"

#include <inttypes.h>
#include <string.h>

#include "base/order.h"
#include "base/strings.h"
#include "replay/missing.h"

enum {
    MOST_SLOTS = 1 << 16
};

void process_state_deinit(struct process_state *state)
{
    vec_deinit(&state->mappings);
    vec_deinit(&state->threads);
    vec_deinit(&state->vdso);
    vec_deinit(&state->missing);
}

void process_state_copy(struct process_state *to, const struct process_state *from)
{
    struct process_state copy = *from;
    copy.strings = to->strings;
    copy.mappings = to->mappings;
    copy.threads = to->threads;
    copy.vdso = to->vdso;
    copy.missing = to->missing;
    copy.missing.count = copy.mappings.count = copy.threads.count = copy.vdso.count = 0;
    vec_each (mapping, &from->mappings)
        vec_push(&copy.mappings, *mapping);
    vec_each (thread, &from->threads)
        vec_push(&copy.threads, *thread);
    vec_each (function, &from->vdso)
        vec_push(&copy.vdso, *function);
    vec_each (range, &from->missing)
        vec_push(&copy.missing, *range);
    *to = copy;
}

// The index of the first mapping that ends after the address.
static size_t index_after(const struct process_state *state, uint64_t address)
{
    return vec_count_up_to(&state->mappings, end, address);
}

const struct traced_mapping *process_state_mapping(const struct process_state *state,
                                                   uint64_t address)
{
    size_t i = index_after(state, address);
    bool found = i < state->mappings.count && state->mappings.items[i].start <= address;
    return found ? &state->mappings.items[i] : NULL;
}

bool traced_mapping_is_known(const struct traced_mapping *mapping)
{
    return !mapping->path || !string_starts(mapping->path, "[vvar");
}

bool process_state_is_free(const struct process_state *state, uint64_t start, uint64_t end)
{
    size_t i = index_after(state, start);
    return i == state->mappings.count || state->mappings.items[i].start >= end;
}

// Replaces `removed` mappings with `added`, which is one or none.
static void splice(struct process_state *state, size_t index, size_t removed,
                   const struct traced_mapping *added)
{
    vec_reserve(&state->mappings, 1);
    struct traced_mapping *at = state->mappings.items + index;
    size_t count = added != NULL;
    memmove(at + count, at + removed, (state->mappings.count - index - removed) * sizeof *at);
    if (added)
        *at = *added;
    state->mappings.count += count - removed;
}

// Returns the index of the first mapping at or after the address.
static size_t split_at(struct process_state *state, uint64_t address)
{
    size_t i = index_after(state, address);
    if (i == state->mappings.count || state->mappings.items[i].start >= address)
        return i;
    struct traced_mapping upper = state->mappings.items[i];
    upper.offset += address - upper.start;
    upper.start = state->mappings.items[i].end = address;
    splice(state, i + 1, 0, &upper);
    return i + 1;
}

static bool continues(const struct traced_mapping *a, const struct traced_mapping *b)
{
    return a->end == b->start && a->flags == b->flags && a->path == b->path && a->file == b->file &&
           (!a->file || a->offset + (a->end - a->start) == b->offset);
}

static void merge_around(struct process_state *state, size_t first, size_t end)
{
    for (size_t i = MIN(end + 1, state->mappings.count); i-- > MAX(first, 1);) {
        if (continues(&state->mappings.items[i - 1], &state->mappings.items[i])) {
            state->mappings.items[i - 1].end = state->mappings.items[i].end;
            splice(state, i, 1, NULL);
        }
    }
}

static void note_code(struct process_state *state, unsigned flags)
{
    state->code_changes += !!(flags & MAP_FLAG_EXECUTE);
}

static void replace(struct process_state *state, uint64_t start, uint64_t size,
                    const struct traced_mapping *mapping)
{
    if (start + size <= start)
        return;
    size_t first = split_at(state, start), end = split_at(state, start + size);
    for (size_t i = first; i < end; i++)
        note_code(state, state->mappings.items[i].flags);
    note_code(state, mapping ? mapping->flags : 0);
    splice(state, first, end - first, mapping);
    merge_around(state, first, first + 1);
}

static void apply_map(struct process_state *state, const struct record *record)
{
    const uint64_t *field = record->field;
    struct traced_mapping mapping = {field[0], field[0] + field[1], (unsigned)field[2], 0, field[4],
                                     NULL};
    if (field[3] && field[3] < state->trace->files.count) {
        mapping.file = field[3];
        mapping.path = state->trace->files.items[field[3]].path;
    } else if (record->size) {
        mapping.path = string_map_intern(state->strings, record->data, record->size);
    }
    replace(state, field[0], field[1], &mapping);
}

static void apply_protect(struct process_state *state, uint64_t start, uint64_t size,
                          unsigned access)
{
    if (start + size <= start)
        return;
    size_t first = split_at(state, start), end = split_at(state, start + size);
    for (size_t i = first; i < end; i++) {
        unsigned *flags = &state->mappings.items[i].flags;
        note_code(state, *flags | access);
        *flags = (*flags & ~MAP_FLAG_ACCESS) | (access & MAP_FLAG_ACCESS);
    }
    merge_around(state, first, end);
}

static void apply_remap(struct process_state *state, const uint64_t *field)
{
    const struct traced_mapping *old = process_state_mapping(state, field[0]);
    if (!old)
        return;
    struct traced_mapping moved = *old;
    moved.offset += field[0] - old->start;
    moved.start = field[2];
    moved.end = field[2] + field[3];
    if (!field[4])
        replace(state, field[0], field[1], NULL);
    replace(state, field[2], field[3], &moved);
}

static struct traced_thread *thread_in(struct process_state *state, uint64_t slot)
{
    slot %= MOST_SLOTS;
    while (state->threads.count <= slot)
        vec_push(&state->threads, (struct traced_thread){0});
    return &state->threads.items[slot];
}

static void apply_thread_start(struct process_state *state, uint64_t slot, uint64_t id)
{
    struct traced_thread thread = *thread_in(state, state->running); // for its name
    thread.live = true;
    thread.id = (int64_t)id;
    thread.serial = ++state->threads_started;
    *thread_in(state, slot) = thread;
}

static void apply_image(struct process_state *state, const struct record *record)
{
    state->clock = record->field[0];
    state->home = record->field[1];
    state->pid = (int64_t)record->field[2];
    state->auxv = string_map_intern(state->strings, record->data, record->size);
    state->auxv_size = record->size;
    state->mappings.count = state->threads.count = state->vdso.count = state->running = 0;
    state->fatal = (struct traced_signal){0};
    state->exited = false;
    state->code_changes++;
}

size_t process_state_named(const struct process_state *state, const struct record *record)
{
    return record->field[0] ? (record->field[0] - 1) % MOST_SLOTS : state->running;
}

static void apply_name(struct traced_thread *thread, const struct record *record)
{
    memset(thread->name, 0, sizeof thread->name);
    memcpy(thread->name, record->data, MIN(record->size, sizeof thread->name - 1));
}

void process_state_apply(struct process_state *state, const struct record *record)
{
    const uint64_t *field = record->field;
    if (record_is_stop(record->kind))
        state->clock += field[STOP_TICKS] + 1;
    else
        missing_apply(state, record);
    switch (record->kind) {
    case RECORD_MAP:
        apply_map(state, record);
        break;
    case RECORD_UNMAP:
        replace(state, field[0], field[1], NULL);
        break;
    case RECORD_PROTECT:
        apply_protect(state, field[0], field[1], (unsigned)field[2]);
        break;
    case RECORD_REMAP:
        apply_remap(state, field);
        break;
    case RECORD_THREAD_START:
        apply_thread_start(state, field[0], field[1]);
        break;
    case RECORD_THREAD_END:
        thread_in(state, field[0])->live = false;
        break;
    case RECORD_SWITCH:
        state->running = thread_in(state, field[0]) - state->threads.items;
        break;
    case RECORD_NAME:
        apply_name(thread_in(state, process_state_named(state, record)), record);
        break;
    case RECORD_SIGNAL:
        if (field[3])
            state->fatal = (struct traced_signal){(int)field[0], (int)unzigzag(field[1]), field[2]};
        break;
    case RECORD_TIME:
        state->time_ns = field[0];
        break;
    case RECORD_EXIT:
        state->exited = true;
        state->exit_status = (int)(field[0] & 0xff);
        break;
    case RECORD_VDSO:
        vec_push(&state->vdso, (struct traced_vdso_function){field[0], field[1]});
        break;
    case RECORD_IMAGE:
        apply_image(state, record);
        break;
    default:
        break;
    }
}

struct error *malformed_records(const struct chunk *chunk)
{
    return error_remedy(error_new("the trace is damaged: the chunk at offset 0x%" PRIx64
                                  " holds a malformed record",
                                  chunk->offset - CHUNK_HEADER_SIZE),
                        "copy it again from where it was recorded");
}

struct error *process_state_scan(struct process_state *state,
                                 void (*visit)(const struct process_state *state,
                                               const struct record *record, void *context),
                                 void *context)
{
    DEFER(buffer_deinit) struct buffer data = {0};
    vec_each (chunk, &state->trace->records) {
        TRY(trace_read_chunk(state->trace, chunk, &data));
        const uint8_t *at = (const uint8_t *)data.data, *end = at + data.size;
        for (struct record record; at < end;) {
            if (!(at = record_get(at, end, &record)))
                return malformed_records(chunk);
            process_state_apply(state, &record);
            if (visit)
                visit(state, &record, context);
        }
    }
    return NULL;
}

int process_state_status(const struct process_state *state)
{
    if (state->exited)
        return state->exit_status;
    uint64_t signal = trace_fact_number(state->trace, "signal", state->fatal.number);
    return signal ? 128 + (int)(signal & 0x7f) : 0;
}
