#include "cli/heap_source.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/decode.h"
#include "dotnet/clr_graph.h"
#include "dotnet/eventpipe_snapshot.h"
#include "dotnet/process.h"
#include "format/counter_csv.h"
#include "format/gcdump.h"
#include "format/type_table.h"
#include "report/text.h"
#include "target/proc.h"

enum {
    SMALLEST_OBJECT = 24,
    OUR_BYTES_AN_OBJECT = 64,
    PAUSE_NS_A_BYTE = 2, // of a heap of small objects
    NOTABLE_PAUSE_NS = 200 * 1000 * 1000,
};

void heap_source_close(struct heap_source *source)
{
    target_destroy(TAKE(source->target));
    mapped_file_close(&source->file);
    *source = (struct heap_source){0};
}

static bool has_socket(int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    DEFER(buffer_deinit) struct buffer path = {0};
    SCOPED(close) int socket = dir < 0 ? -1 : dotnet_process_socket(dir, &path);
    return socket >= 0;
}

static struct error *open_process(struct heap_source *source)
{
    source->uses_eventpipe = source->options->eventpipe;
    if (source->uses_eventpipe)
        return NULL;
    struct error *err = target_open(source->name, &source->options->target, &source->target);
    if ((!err && dotnet_present(source->target)) || !has_socket(source->pid))
        return err;
    command_say("%s; using EventPipe instead",
                err ? err->message : "the runtime is built into this program, and has no DAC");
    error_free(err);
    target_destroy(TAKE(source->target));
    source->uses_eventpipe = true;
    return NULL;
}

static bool is_gcdump(const struct heap_source *source)
{
    return source->file.data && gcdump_recognise(source->file.data, source->file.size);
}

static bool may_be_text(const struct heap_source *source)
{
    return source->file.data && source->file.size <= DECODE_LARGEST;
}

bool heap_source_is_tables(const struct heap_source *source)
{
    return may_be_text(source) && type_tables_recognise(source->file.data, source->file.size);
}

bool heap_source_is_counters(const struct heap_source *source)
{
    return may_be_text(source) && counter_csv_recognise(source->file.data, source->file.size);
}

static struct error *open_as_target(struct heap_source *source, const char *name)
{
    struct error *err = target_open(name, &source->options->target, &source->target);
    mapped_file_close(&source->file);
    if (err && strstr(err->message, "not a kind of file")) {
        free(TAKE(err->remedy));
        return error_remedy(err, "give a process id, a core, a .gcdump file, or saved `dumpheap "
                                 "-stat` or gcdump report text; `leak` also takes counter CSVs, "
                                 "if their heading is as dotnet-counters, Performance Monitor or "
                                 "`hindcast counters` wrote it");
    }
    return err;
}

struct error *heap_source_open(const char *name, const struct heap_options *options,
                               struct heap_source *out)
{
    *out = (struct heap_source){.name = name, .options = options};
    if (target_names_process(name, &out->pid))
        return open_process(out);
    struct stat status = {0};
    bool is_input = !strcmp(name, "-");
    if (!is_input && (stat(name, &status) || S_ISDIR(status.st_mode) || access(name, R_OK)))
        return open_as_target(out, name);
    TRY(mapped_file_open(name, &out->file));
    if (is_gcdump(out) || heap_source_is_tables(out) || heap_source_is_counters(out))
        return NULL;
    if (S_ISREG(status.st_mode))
        return open_as_target(out, name);
    // A pipe has been read already, so its copy takes the place of standard input.
    if (dup2(out->file.fd, STDIN_FILENO) < 0 || lseek(STDIN_FILENO, 0, SEEK_SET) < 0)
        return error_errno("cannot read %s again", name);
    return open_as_target(out, "-");
}

uint64_t heap_source_bound(int64_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_status status;
    return dir >= 0 && proc_read_status(dir, 0, &status) ? status.private_bytes : 0;
}

// We may share a container with the target, and must not be what makes it run out of memory.
static struct error *check_own_memory(struct heap_source *source, uint64_t heap_bound)
{
    SCOPED(close) int self = proc_open(getpid());
    const char *limit = NULL;
    uint64_t headroom = dotnet_process_headroom(self, &limit);
    if (heap_bound / SMALLEST_OBJECT * OUR_BYTES_AN_OBJECT <= headroom)
        return NULL;
    DEFER(graph_deinit) struct graph totals = {.totals_only = true};
    TRY(dotnet_read_graph(source->target, source->options->dac, &totals));
    uint64_t needed = 0;
    vec_each (type, &totals.types)
        needed += graph_type_total(type).count * OUR_BYTES_AN_OBJECT;
    if (needed <= headroom)
        return NULL;
    return error_remedy(error_new("Hindcast needs about %s for this heap, but %s leaves it %s",
                                  text_bytes(needed).string, limit, text_bytes(headroom).string),
                        "take a core with `hindcast dump` and read it elsewhere, or add --force");
}

static struct error *read_with_dac(struct heap_source *source, struct graph *graph)
{
    if (!dotnet_present(source->target) && source->target->moment)
        return dotnet_not_loaded();
    if (!dotnet_present(source->target))
        return error_remedy(error_new("this %s has no .NET heap", source->target->kind),
                            "`hindcast leak PID` tells which kind of memory grows in any process");
    if (source->pid && !source->announced) {
        uint64_t bound = heap_source_bound(source->pid), pause = bound * PAUSE_NS_A_BYTE;
        if (source->options->always_announce || pause >= NOTABLE_PAUSE_NS)
            command_say("reading a heap of up to %s pauses process %" PRId64 " for up to about %s",
                        text_bytes(bound).string, source->pid, text_duration(pause).string);
        source->announced = true;
        if (!graph->totals_only && !source->options->force)
            TRY(check_own_memory(source, bound));
    }
    struct error *err = dotnet_read_graph(source->target, source->options->dac, graph);
    if (!err || !source->pid || clr_if_open(source->target) || !has_socket(source->pid))
        return err;
    SCOPED(free) char *remedy = TAKE(err->remedy);
    return error_remedy(err, "%s; or add --eventpipe, which needs no DAC", remedy ? remedy : "");
}

static struct error *read_with_eventpipe(struct heap_source *source, struct graph *graph)
{
    struct eventpipe_plan plan;
    TRY(eventpipe_snapshot_plan(source->pid, &plan));
    if (!source->announced)
        command_say("a snapshot of this %s heap forces a full GC, pauses process %" PRId64
                    " for about %s and takes up to %s inside it",
                    text_bytes(plan.heap_bytes).string, source->pid,
                    text_duration(plan.pause_ns).string, text_bytes(plan.memory).string);
    source->announced = true;
    return eventpipe_snapshot(&plan, source->options->force, graph);
}

static struct error *read_file(const struct heap_source *source, struct graph *graph)
{
    if (is_gcdump(source))
        return gcdump_read(source->file.data, source->file.size, graph);
    if (!heap_source_is_tables(source))
        return error_remedy(error_new("a log of counters has no types"),
                            "give it to `hindcast leak`");
    DEFER(type_tables_deinit) type_tables tables = {0};
    TRY(type_tables_read(source->file.data, source->file.size, &tables));
    *graph = tables.items[--tables.count];
    if (tables.count)
        graph_warn(graph, "%s holds %zu tables, and this is the last", source->name,
                   tables.count + 1);
    return NULL;
}

struct error *heap_source_read(struct heap_source *source, struct graph *graph)
{
    struct error *err = source->uses_eventpipe ? read_with_eventpipe(source, graph)
                        : source->target       ? read_with_dac(source, graph)
                                               : read_file(source, graph);
    if (err)
        return error_wrap(err, "%s%s", source->pid ? "process " : "", source->name);
    if (source->target && !source->pid)
        vec_each (note, &source->target->notes)
            graph_warn(graph, "%s", *note);
    return NULL;
}
