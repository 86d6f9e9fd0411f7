// The lists of objects and of types that several .NET commands print.
#include "cli/prompt/sos.h"

struct row {
    uint64_t method_table;
    const char *name;
    struct tally tally;
};

struct sos_statistics sos_statistics_for(const struct sos_heap *heap)
{
    return (struct sos_statistics){heap,
                                   xcalloc(heap->graph.types.count + 1, sizeof(struct tally))};
}

void sos_statistics_deinit(struct sos_statistics *statistics)
{
    free(statistics->by_type);
}

static void count_one(struct tally *tally, uint64_t size)
{
    tally->count++;
    tally->bytes += size;
}

void sos_statistics_add(struct sos_statistics *statistics, uint32_t object)
{
    const struct graph *graph = &statistics->heap->graph;
    count_one(&statistics->by_type[graph->type[object]], graph_size(graph, object));
}

void sos_statistics_add_free(struct sos_statistics *statistics, uint64_t size)
{
    count_one(&statistics->by_type[statistics->heap->graph.types.count], size);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    return a->tally.bytes != b->tally.bytes ? COMPARE(a->tally.bytes, b->tally.bytes)
                                            : strcmp(a->name, b->name);
}

void sos_statistics_print(const struct sos_statistics *statistics, struct text *out)
{
    const struct graph *graph = &statistics->heap->graph;
    DEFER(vec_deinit) VEC(struct row) rows = {0};
    struct tally total = {0};
    for (size_t i = 0; i <= graph->types.count; i++) {
        struct row row = {statistics->heap->clr->globals.free, "Free", statistics->by_type[i]};
        if (i < graph->types.count)
            row = (struct row){graph->types.items[i].handle, graph->types.items[i].name, row.tally};
        if (row.tally.count)
            vec_push(&rows, row);
        total.count += row.tally.count;
        total.bytes += row.tally.bytes;
    }
    vec_sort(&rows, compare_rows);
    int counts = (int)MAX(strlen(text_count(total.count).string), strlen("Count"));
    int sizes = (int)MAX(strlen(text_count(total.bytes).string), strlen("TotalSize"));
    text_print(out, "Statistics:\n%12s %*s %*s Class Name\n", "MT", counts, "Count", sizes,
               "TotalSize");
    vec_each (row, &rows)
        text_print(out, "%012" PRIx64 " %*s %*s %s\n", row->method_table, counts,
                   text_count(row->tally.count).string, sizes, text_count(row->tally.bytes).string,
                   row->name);
    text_print(out, "Total %s objects, %s bytes\n", text_count(total.count).string,
               text_count(total.bytes).string);
}

void sos_print_object_heading(struct text *out)
{
    text_print(out, "%16s %16s %14s\n", "Address", "MT", "Size");
}

void sos_print_object_row(struct text *out, const struct graph *graph, uint32_t object)
{
    text_print(out, "    %012" PRIx64 "     %012" PRIx64 " %14s\n", graph->address[object],
               graph_type_of(graph, object)->handle, text_count(graph_size(graph, object)).string);
}
