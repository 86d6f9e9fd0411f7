#include "replay/summary.h"

#include <fcntl.h>
#include <string.h>

#include "replay/state.h"
#include "translate/features.h"

struct scan {
    struct trace_summary *summary;
    struct string_map seen_files, seen_modules;
    u64_vec by_serial; // indexes of threads
    struct map by_id;  // the same, plus one, of those that have not ended
};

static bool is_new(struct string_map *seen, const char *text, size_t size)
{
    return !string_map_slot(seen, text, size)->number++;
}

static void add_file(struct scan *scan, const char *path, size_t size)
{
    if (size && is_new(&scan->seen_files, path, size))
        vec_push(&scan->summary->files_read, arena_strndup(&scan->summary->arena, path, size));
}

static void add_mapping(struct scan *scan, const struct process_state *state, uint64_t address)
{
    const struct traced_mapping *mapping = process_state_mapping(state, address);
    if (!mapping || !mapping->file)
        return;
    size_t size = strlen(mapping->path);
    if (!(mapping->flags & MAP_FLAG_EXECUTE) || !is_new(&scan->seen_modules, mapping->path, size))
        return;
    while (mapping > state->mappings.items && mapping[-1].file == mapping->file)
        mapping--;
    vec_push(&scan->summary->modules, (struct summary_module){mapping->path, mapping->start});
}

static void name_thread(struct scan *scan, const struct traced_thread *thread)
{
    if (thread->serial && thread->serial <= scan->by_serial.count)
        scan->summary->threads.items[scan->by_serial.items[thread->serial - 1]].name =
            arena_strdup(&scan->summary->arena, thread->name);
}

// Each image starts its threads anew.
static void start_thread(struct scan *scan, int64_t id)
{
    union map_value *known = map_slot(&scan->by_id, id);
    if (!known->number) {
        vec_push(&scan->summary->threads, (struct summary_thread){id, ""});
        known->number = scan->summary->threads.count;
    }
    vec_push(&scan->by_serial, known->number - 1);
}

static void visit(const struct process_state *state, const struct record *record, void *context)
{
    struct scan *scan = context;
    struct trace_summary *summary = scan->summary;
    summary->calls += record->kind == RECORD_CALL;
    summary->signals += record->kind == RECORD_SIGNAL;
    summary->switches += record->kind == RECORD_SWITCH;
    switch (record->kind) {
    case RECORD_IMAGE:
        if (!summary->start_ns)
            summary->first_sequence = state->clock;
        break;
    case RECORD_TIME:
        summary->start_ns = summary->start_ns ? summary->start_ns : state->time_ns;
        break;
    case RECORD_THREAD_START:
        start_thread(scan, (int64_t)record->field[1]);
        vec_each (thread, &state->threads)
            if (thread->serial == state->threads_started)
                name_thread(scan, thread);
        break;
    case RECORD_THREAD_END:
        if (record->field[0] < state->threads.count)
            map_remove(&scan->by_id, state->threads.items[record->field[0]].id);
        break;
    case RECORD_NAME:
        name_thread(scan, &state->threads.items[process_state_named(state, record)]);
        break;
    case RECORD_MAP:
    case RECORD_PROTECT:
        add_mapping(scan, state, record->field[0]);
        break;
    case RECORD_MARK:
        vec_push(&summary->marks,
                 (struct summary_mark){arena_strndup(&summary->arena,
                                                     record->size ? (const char *)record->data : "",
                                                     record->size),
                                       state->clock, state->time_ns});
        break;
    case RECORD_OPENED:
        if ((record->field[1] & O_ACCMODE) != O_WRONLY && !(record->field[1] & O_PATH))
            add_file(scan, (const char *)record->data, record->size);
        break;
    default:
        break;
    }
}

static void list_features(feature_set set, string_vec *out)
{
    for (unsigned bit = 0; feature_name(bit); bit++)
        if (set >> bit & 1)
            vec_push(out, feature_name(bit));
}

static void read_facts(const struct trace *trace, struct trace_summary *out)
{
    DEFER(vec_deinit) string_vec words = {0};
    DEFER(buffer_deinit) struct buffer command = {0};
    trace_facts(trace, "argument", &words);
    vec_each (word, &words)
        buffer_printf(&command, "%s%s", command.size ? " " : "", *word);
    out->command = arena_strdup(&out->arena, buffer_text(&command));
    out->program = trace_fact(trace, "program");
    out->folder = trace_fact(trace, "folder");
    out->mode = trace_fact(trace, "mode");
    out->kernel = trace_fact(trace, "kernel");
    out->processor = trace_fact(trace, "processor");
    out->end = trace_fact(trace, "end");
    out->cut_off = trace->cut_off;
    out->size = trace->file.size;

    feature_set features = trace_fact_number(trace, "features", 0);
    list_features(features, &out->features);
    list_features(features & ~features_of_processor(0), &out->missing_features);

    DEFER(string_map_deinit) struct string_map seen = {0};
    words.count = 0;
    trace_facts(trace, "variable", &words);
    vec_each (name, &words)
        if (is_new(&seen, *name, strlen(*name)))
            vec_push(&out->variables, *name);
}

struct error *trace_summarise(const struct trace *trace, struct trace_summary *out)
{
    DEFER(string_map_deinit) struct string_map strings = {0};
    DEFER(process_state_deinit) struct process_state state = {.trace = trace, .strings = &strings};
    struct scan scan = {.summary = out};
    read_facts(trace, out);
    struct error *err = process_state_scan(&state, visit, &scan);
    string_map_deinit(&scan.seen_files);
    string_map_deinit(&scan.seen_modules);
    vec_deinit(&scan.by_serial);
    map_deinit(&scan.by_id);
    out->pid = state.pid;
    out->end_ns = state.time_ns;
    out->last_sequence = state.clock;
    out->status = process_state_status(&state);
    out->program_ended = state.exited || out->status;
    return err;
}

void trace_summary_deinit(struct trace_summary *summary)
{
    vec_deinit(&summary->threads);
    vec_deinit(&summary->modules);
    vec_deinit(&summary->marks);
    vec_deinit(&summary->features);
    vec_deinit(&summary->missing_features);
    vec_deinit(&summary->files_read);
    vec_deinit(&summary->variables);
    arena_deinit(&summary->arena);
}
