// `why` on a file that holds memory and no threads: a snapshot, a table of types, or counters.
#include <sys/stat.h>

#include "cli/leak.h"
#include "cli/why.h"
#include "format/counter_csv.h"
#include "format/gcdump.h"
#include "format/type_table.h"
#include "report/heap.h"
#include "report/leak.h"
#include "threads/extend.h"

enum {
    TYPES_SHOWN = 10
};

struct heap_file {
    struct target target;
    struct leak leak;
    struct census census;
    bool has_types;
};

static void destroy_file(struct target *target)
{
    struct heap_file *file = CONTAINER_OF(target, struct heap_file, target);
    leak_deinit(&file->leak);
    census_deinit(&file->census);
    free(file);
}

static const struct target_ops heap_file_ops = {.destroy = destroy_file};

static const char *kind_of(const char *path, bool *has_types)
{
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode))
        return NULL;
    DEFER(mapped_file_close) struct mapped_file file = {0};
    SCOPED(error_free) struct error *err = mapped_file_open(path, &file);
    *has_types = true;
    if (err || !file.size)
        return NULL;
    if (gcdump_recognise(file.data, file.size))
        return "heap snapshot";
    if (type_tables_recognise(file.data, file.size))
        return "table of types";
    *has_types = false;
    return counter_csv_recognise(file.data, file.size) ? "log of counters" : NULL;
}

static struct error *take_census(const char *path, struct census *out)
{
    const struct heap_options options = {0};
    DEFER(heap_source_close) struct heap_source source = {0};
    TRY(heap_source_open(path, &options, &source));
    DEFER(graph_deinit) struct graph graph = {0};
    TRY(heap_source_read(&source, &graph));
    census_take(&graph, &(struct census_options){.retained = !graph.totals_only}, out);
    return NULL;
}

struct error *why_open_heap_file(struct evidence *evidence, const char *path)
{
    bool has_types;
    const char *kind = kind_of(path, &has_types);
    if (!kind)
        return NULL;
    struct heap_file *file = xcalloc(1, sizeof *file);
    file->target = (struct target){.ops = &heap_file_ops, .kind = kind};
    file->has_types = has_types;
    evidence->target = &file->target;
    evidence->symbols = symbols_create(evidence->target, &evidence->symbol_options);
    evidence->unwinder = unwinder_create(evidence->target, evidence->symbols);
    char *name = arena_strdup(&file->target.arena, path);
    TRY(leak_read_files(&(struct leak_request){&name, .target_count = 1}, &file->leak));
    return has_types ? take_census(path, &file->census) : NULL;
}

static struct error *analyse(struct evidence *evidence, struct triage *triage, void **result)
{
    if (evidence->target->ops != &heap_file_ops)
        return NULL;
    struct heap_file *file = *result = CONTAINER_OF(evidence->target, struct heap_file, target);
    DEFER(leak_words_deinit) struct leak_words words = {0};
    leak_words_compose(&file->leak, &words);
    const char *kind = verdict_name(file->leak.verdict);
    struct finding *finding = verdict_is_leak(file->leak.verdict)
                                  ? triage_add_finding(triage, kind, RANK_STALL)
                                  : triage_add_observation(triage, kind);
    finding->summary = arena_strdup(&triage->arena, words.reason);
    finding->signature = leak_signature(&file->leak, &triage->arena);
    return NULL;
}

static void write_text(struct text *text, const void *result, bool all)
{
    const struct heap_file *file = result;
    text_print(text, "\n");
    if (file->has_types && file->leak.samples < 2)
        census_text(text, &file->census, all ? SIZE_MAX : TYPES_SHOWN, false);
    else
        leak_text(text, &file->leak, NULL);
}

// Each member is the whole document of that command.
static void write_json(struct json *json, const void *result)
{
    const struct heap_file *file = result;
    json_begin_object(json, "leak");
    json_uint(json, "schema", 1);
    leak_json(json, &file->leak, NULL);
    json_end_object(json);
    if (!file->has_types)
        return;
    json_begin_object(json, "heap");
    json_uint(json, "schema", 1);
    census_json(json, &file->census);
    json_end_object(json);
}

static const struct why_section heap_file_section = {
    .name = "heap",
    .order = 40,
    .analyse = analyse,
    .write_text = write_text,
    .write_json = write_json,
};
REGISTER(why_sections, heap_file_section);
