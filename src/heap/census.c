#include "heap/census.h"

#include <string.h>

#include "base/strings.h"
#include "heap/retained.h"

void census_deinit(struct census *census)
{
    vec_deinit(&census->types);
    vec_deinit(&census->holders);
    vec_deinit(&census->duplicates);
    vec_deinit(&census->notes);
    arena_deinit(&census->arena);
}

double census_fragmentation(const struct census *census, enum generation generation)
{
    return (double)census->free_bytes[generation] / (double)MAX(census->extent[generation], 1);
}

bool census_selects(const char *pattern, const char *name)
{
    if (!pattern)
        return true;
    return strchr(pattern, '*') ? wildcard_match(pattern, name, true) : !!strcasestr(name, pattern);
}

// Gives each name a row, and returns each type's row.
static uint32_t *make_rows(struct census *census, const struct graph *graph)
{
    uint32_t *row_of = xcalloc(graph->types.count + 1, sizeof *row_of);
    DEFER(string_map_deinit) struct string_map rows = {0};
    vec_each (type, &graph->types) {
        union map_value *row = string_map_slot(&rows, type->name, strlen(type->name));
        if (!row->number) {
            vec_push(&census->types,
                     (struct census_type){.name = arena_strdup(&census->arena, type->name)});
            row->number = census->types.count;
        }
        row_of[type - graph->types.items] = (uint32_t)row->number - 1;
    }
    return row_of;
}

static void add(struct census *census, uint32_t row, enum generation generation, struct tally more)
{
    struct census_type *type = &census->types.items[row];
    tally_add(&type->total, more);
    tally_add(&type->by_generation[generation], more);
    tally_add(&census->total, more);
    tally_add(&census->by_generation[generation], more);
}

static void count_all(struct census *census, const struct graph *graph, const uint32_t *row_of)
{
    for (size_t type = 0; type < graph->types.count; type++)
        for (enum generation generation = 0; generation < GENERATION_COUNT; generation++)
            add(census, row_of[type], generation,
                graph->types.items[type].by_generation[generation]);
}

static void count_live(struct census *census, const struct reach *reach, const uint32_t *row_of)
{
    const struct graph *graph = reach->graph;
    for (uint32_t object = 0; object < graph->count; object++)
        if (reach_is_live(reach, object))
            add(census, row_of[graph->type[object]], graph->generation[object],
                (struct tally){1, graph_size(graph, object)});
}

static void add_retained(struct census *census, const struct graph *graph, const uint32_t *row_of,
                         const char *pattern)
{
    DEFER(dominators_deinit) struct dominators tree = {0};
    dominators_compute(graph, &tree);
    SCOPED(free) uint64_t *retained = xcalloc(census->types.count + 1, sizeof *retained);
    dominators_by_group(&tree, row_of, census->types.count, retained);
    for (size_t row = 0; row < census->types.count; row++)
        census->types.items[row].retained = retained[row];
    census->has_retained = census->knows_live = true;
    census->live = (struct tally){tree.count - 1, tree.retained[0]};
    census_find_holders(census, &tree, pattern);
}

static int compare_rows(const void *left, const void *right)
{
    const struct census_type *a = left, *b = right;
    if (a->retained != b->retained)
        return COMPARE(b->retained, a->retained);
    return a->total.bytes != b->total.bytes ? COMPARE(b->total.bytes, a->total.bytes)
                                            : strcmp(a->name, b->name);
}

static void choose_rows(struct census *census, const char *pattern)
{
    size_t kept = 0;
    vec_each (type, &census->types)
        if (type->total.count && census_selects(pattern, type->name))
            census->types.items[kept++] = *type;
    census->types.count = kept;
    vec_sort(&census->types, compare_rows);
}

static void count(struct census *census, const struct graph *graph, const uint32_t *row_of,
                  const struct census_options *options)
{
    DEFER(reach_deinit) struct reach reach = {0};
    if (options->live && !graph->totals_only && !graph->live_only) {
        reach_compute(graph, &reach);
        count_live(census, &reach, row_of);
        census->live_only = true;
    } else {
        count_all(census, graph, row_of);
    }
    census->knows_live = census->live_only;
    census->live = census->total;
    if (options->strings && graph->lookup.string_text)
        census_find_duplicates(census, graph, reach.parent ? &reach : NULL);
}

void census_take(const struct graph *graph, const struct census_options *options,
                 struct census *out)
{
    *out = (struct census){
        .pause_ns = graph->pause_ns, .committed = graph->committed, .live_only = graph->live_only};
    out->runtime = arena_strdup(&out->arena, graph->runtime);
    vec_each (warning, &graph->warnings)
        vec_push(&out->notes, arena_strdup(&out->arena, *warning));
    for (size_t generation = 0; generation < GENERATION_COUNT; generation++) {
        out->extent[generation] = out->free_bytes[generation] = graph->free_space[generation].bytes;
        vec_each (type, &graph->types)
            out->extent[generation] += type->by_generation[generation].bytes;
    }

    SCOPED(free) uint32_t *row_of = make_rows(out, graph);
    count(out, graph, row_of, options);
    if (options->retained && !graph->totals_only)
        add_retained(out, graph, row_of, options->type);
    choose_rows(out, options->type);

    if (options->retained && !out->has_retained)
        vec_push(&out->notes, "this evidence has no references, so retained sizes are unknown");
    if (options->live && !out->live_only)
        vec_push(&out->notes, "this evidence has no references, so garbage is counted too");
    if (options->strings && !out->has_strings)
        vec_push(&out->notes, "this evidence does not hold the text of strings; a dump does");
}
