#include "report/timeline.h"

#include <string.h>

#include "base/strings.h"
#include "replay/position_text.h"

enum {
    RESOLUTION = 1000, // a thread's turns are joined when less than this part of the whole apart
    MOST_EVENTS = 500, // of signals, and of modules: the latest
};

struct run {
    uint64_t from, to;
};

typedef VEC(struct run) run_vec;

struct event {
    uint64_t sequence;
    const char *kind, *name;
    const struct history_thread *thread;
};

static void write_position(struct json *json, const char *key, uint64_t sequence)
{
    if (sequence == NEVER)
        json_null(json, key);
    else
        json_string(json, key, position_format((struct position){.sequence = sequence}).text);
}

// One list for each thread.
static run_vec *collect_runs(const struct trace_history *history)
{
    run_vec *lists = xcalloc(history->threads.count + 1, sizeof *lists);
    uint64_t gap = (history->last.sequence - history->first.sequence) / RESOLUTION;
    for (size_t i = 0; i < history->turns.count; i++) {
        const struct history_turn *turn = &history->turns.items[i];
        uint64_t end = i + 1 < history->turns.count ? turn[1].sequence : history->last.sequence;
        run_vec *runs = &lists[turn->thread];
        if (runs->count && turn->sequence - runs->items[runs->count - 1].to <= gap)
            runs->items[runs->count - 1].to = end;
        else
            vec_push(runs, (struct run){turn->sequence, end});
    }
    return lists;
}

static void write_threads(struct json *json, const struct trace_history *history)
{
    SCOPED(free) run_vec *lists = collect_runs(history);
    json_begin_array(json, "threads");
    for (size_t i = 0; i < history->threads.count; i++) {
        const struct history_thread *thread = &history->threads.items[i];
        json_begin_object(json, NULL);
        json_int(json, "id", thread->id);
        json_string(json, "name", thread->name);
        write_position(json, "created", thread->created);
        write_position(json, "ended", thread->ended);
        json_begin_array(json, "runs");
        vec_each (run, &lists[i]) {
            json_begin_array(json, NULL);
            write_position(json, NULL, run->from);
            write_position(json, NULL, run->to);
            json_end_array(json);
        }
        json_end_array(json);
        json_end_object(json);
        vec_deinit(&lists[i]);
    }
    json_end_array(json);
}

static int compare_events(const void *a, const void *b)
{
    const struct event *x = a, *y = b;
    return x->sequence != y->sequence ? COMPARE(x->sequence, y->sequence)
                                      : strcmp(x->name, y->name);
}

static void write_events(struct json *json, const struct trace_history *history)
{
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(vec_deinit) VEC(struct event) events = {0};
    size_t signals = history->signals.count, modules = history->modules.count;
    for (size_t i = signals - MIN(signals, MOST_EVENTS); i < signals; i++) {
        const struct history_signal *signal = &history->signals.items[i];
        const char *known = sigabbrev_np(signal->signal.number);
        const char *name = known ? arena_printf(&arena, "SIG%s", known)
                                 : arena_printf(&arena, "signal %d", signal->signal.number);
        vec_push(&events, (struct event){signal->sequence, "signal", name,
                                         &history->threads.items[signal->thread]});
    }
    for (size_t i = modules - MIN(modules, MOST_EVENTS); i < modules; i++) {
        const struct history_module *module = &history->modules.items[i];
        const char *name = module->path ? path_basename(module->path) : "";
        vec_push(&events, (struct event){module->loaded, "module-loaded", name, NULL});
        if (module->unloaded != NEVER)
            vec_push(&events, (struct event){module->unloaded, "module-unloaded", name, NULL});
    }
    vec_sort(&events, compare_events);
    json_begin_array(json, "events");
    vec_each (event, &events) {
        json_begin_object(json, NULL);
        write_position(json, "position", event->sequence);
        json_string(json, "kind", event->kind);
        json_string(json, "name", event->name);
        if (event->thread)
            json_int(json, "thread", event->thread->id);
        else
            json_null(json, "thread");
        json_end_object(json);
    }
    json_end_array(json);
}

void timeline_json(struct json *json, const struct trace_history *history)
{
    uint64_t first = history->first.sequence, last = history->last.sequence;
    json_begin_object(json, "timeline");
    json_string(json, "first_position", position_format(history->first).text);
    json_string(json, "last_position", position_format(history->last).text);
    json_string(json, "start_time", time_format(history_time_at(history, first)).text);
    json_string(json, "end_time", time_format(history_time_at(history, last)).text);
    write_threads(json, history);
    write_events(json, history);
    json_end_object(json);
}
