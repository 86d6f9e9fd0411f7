// The leak verdict from files: dumps, snapshots and tables in order of time, or logs of counters.
#include <inttypes.h>

#include "cli/leak.h"
#include "dotnet/clr.h"
#include "format/counter_csv.h"
#include "format/gcdump.h"
#include "format/type_table.h"

struct input {
    struct heap_source source;
    size_t position;  // on the command line
    int64_t taken_at; // 0 if the file does not say
};

struct reading {
    struct leak *leak;
    VEC(struct input) inputs;
    struct graph graph; // the latest
    type_tables tables; // of the latest file
    size_t samples;
};

static void reading_deinit(struct reading *reading)
{
    graph_deinit(&reading->graph);
    type_tables_deinit(&reading->tables);
    vec_each (input, &reading->inputs)
        heap_source_close(&input->source);
    vec_deinit(&reading->inputs);
}

static struct error *read_counters(const struct leak_request *request,
                                   const struct heap_source *source, struct leak *leak)
{
    if (request->target_count > 1)
        return error_remedy(
            error_new("%s is a log of counters, which is judged by itself", source->name),
            "run `hindcast leak` once for each log, and once for the other files");
    DEFER(counter_log_deinit) struct counter_log log = {0};
    TRY(error_wrap(counter_csv_read(source->file.data, source->file.size, request->process, &log),
                   "%s", source->name));
    leak->method =
        arena_printf(&leak->arena, "counters%s%s logged by %s", log.process ? " of " : "",
                     log.process ? log.process : "", log.tool);
    vec_each (note, &log.notes)
        leak_note(leak, "%s", *note);
    leak_add_counters(leak, &log.samples);
    if (!leak->series[METRIC_REACHABLE].points.count && !leak->series[METRIC_HEAP].points.count &&
        !leak->series[METRIC_WORKING_SET].points.count &&
        !leak->series[METRIC_DESCRIPTORS].points.count)
        return error_remedy(error_new("%s has no counter of memory", source->name),
                            "log System.Runtime, or the Process and .NET CLR Memory objects");
    return NULL;
}

static int compare_times(const void *left, const void *right)
{
    const struct input *a = left, *b = right;
    return a->taken_at != b->taken_at ? COMPARE(a->taken_at, b->taken_at)
                                      : COMPARE(a->position, b->position);
}

// A shell puts dump10 before dump2, so the files' own times decide, where each has one.
static struct error *put_in_order(struct reading *reading)
{
    vec_each (input, &reading->inputs) {
        const struct mapped_file *file = &input->source.file;
        if (!file->data || !gcdump_recognise(file->data, file->size))
            return NULL;
        DEFER(graph_deinit) struct graph totals = {.totals_only = true};
        TRY(heap_source_read(&input->source, &totals));
        if (!(input->taken_at = totals.taken_at))
            return NULL;
    }
    vec_sort(&reading->inputs, compare_times);
    struct leak *leak = reading->leak;
    leak->timed = true;
    vec_each (input, &reading->inputs) {
        if (input->position != (size_t)(input - reading->inputs.items))
            leak_note(leak, "the files were put in the order in which they were taken");
        leak->timed &= input == reading->inputs.items || input->taken_at > input[-1].taken_at;
    }
    return NULL;
}

static double next_time(struct reading *reading, const struct input *input)
{
    size_t sample = reading->samples++;
    return reading->leak->timed ? (double)(input->taken_at - reading->inputs.items->taken_at) / 1e3
                                : (double)sample;
}

static struct error *add_tables(struct reading *reading, const struct input *input)
{
    const struct heap_source *source = &input->source;
    type_tables_deinit(&reading->tables);
    reading->tables = (type_tables){0};
    TRY(error_wrap(type_tables_read(source->file.data, source->file.size, &reading->tables), "%s",
                   source->name));
    vec_each (table, &reading->tables)
        leak_add_heap(reading->leak, table, next_time(reading, input));
    return NULL;
}

static struct error *add_input(struct reading *reading, struct input *input)
{
    struct target *target = input->source.target;
    if (heap_source_is_tables(&input->source))
        return add_tables(reading, input);
    double time = next_time(reading, input);
    bool has_layout = target && target->os == OS_LINUX && target->regions.count;
    if (has_layout) {
        struct native_sample sample;
        native_sample_target(target, &reading->leak->origin, &sample);
        leak_add_native(reading->leak, &sample, time);
    }
    if (has_layout && !dotnet_present(target))
        return NULL;
    graph_deinit(&reading->graph);
    TRY(heap_source_read(&input->source, &reading->graph));
    leak_add_heap(reading->leak, &reading->graph, time);
    return NULL;
}

static struct error *check_same_process(const struct reading *reading)
{
    const struct heap_source *first = NULL;
    vec_each (input, &reading->inputs) {
        const struct heap_source *source = &input->source;
        if (!source->target || !source->target->pid)
            continue;
        first = first ? first : source;
        if (source->target->pid != first->target->pid)
            return error_remedy(error_new("%s is of process %" PRId64 ", but %s is of %" PRId64,
                                          first->name, first->target->pid, source->name,
                                          source->target->pid),
                                "give dumps of one process; `heap diff` compares any two");
    }
    return NULL;
}

struct error *leak_read_files(const struct leak_request *request, struct leak *leak)
{
    DEFER(reading_deinit) struct reading reading = {.leak = leak};
    size_t count = request->target_count;
    leak->subject = count == 1 ? request->targets[0]
                               : arena_printf(&leak->arena, "%zu files, %s to %s", count,
                                              request->targets[0], request->targets[count - 1]);
    for (size_t i = 0; i < count; i++) {
        struct input *input = vec_push(&reading.inputs, (struct input){.position = i});
        TRY(heap_source_open(request->targets[i], &request->source, &input->source));
        if (heap_source_is_counters(&input->source) && !heap_source_is_tables(&input->source)) {
            TRY(read_counters(request, &input->source, leak));
            leak_judge(leak, &dotnet_dialect);
            return NULL;
        }
    }
    TRY(check_same_process(&reading));
    TRY(put_in_order(&reading));
    vec_each (input, &reading.inputs) {
        TRY(add_input(&reading, input));
        if (input > reading.inputs.items)
            heap_source_close(&input[-1].source);
    }
    leak->method = !leak->history.samples.count     ? "the mappings and threads in each dump"
                   : leak->history.lacks_references ? "counts and sizes by type"
                                                    : "what the roots reach in each file";
    leak_judge(leak, &dotnet_dialect);
    return NULL;
}
