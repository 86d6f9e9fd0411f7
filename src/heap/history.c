#include "heap/history.h"

#include <string.h>

// Beyond these, objects count for their holder's site.
enum {
    DEEPEST_SITE = 64,
    MOST_SITES = 1 << 19,
};

enum {
    LEAST_MEASURED_ARRAY = 16 << 10,
    LEAST_INTERVALS = 4, // to tell a site's habits
};

struct survey {
    struct history *history;
    struct heap_sample *sample;
    const struct graph *graph;
    uint32_t *known;   // by the graph's type
    uint32_t *site_of; // by object
    bool queued;       // the search has come to the finalizer queue, which is the last root
};

void history_deinit(struct history *history)
{
    vec_each (sample, &history->samples) {
        vec_deinit(&sample->by_type);
        vec_deinit(&sample->by_site);
    }
    vec_deinit(&history->samples);
    vec_deinit(&history->types);
    vec_deinit(&history->sites);
    reach_deinit(&history->reach);
    string_map_deinit(&history->type_index);
    string_map_deinit(&history->root_index);
    map_deinit(&history->site_index);
    arena_deinit(&history->arena);
}

static uint32_t know_type(struct history *history, const struct graph_type *type)
{
    union map_value *index = string_map_slot(&history->type_index, type->name, strlen(type->name));
    if (!index->number) {
        vec_push(&history->types,
                 (struct known_type){arena_strdup(&history->arena, type->name),
                                     arena_strdup(&history->arena, type->module), type->flags});
        index->number = history->types.count;
    }
    return (uint32_t)index->number - 1;
}

static uint32_t add_site(struct survey *survey, uint32_t parent, uint32_t type)
{
    struct history *history = survey->history;
    uint32_t depth = parent == NO_SITE ? 0 : history->sites.items[parent].depth + 1;
    vec_push(&history->sites, (struct site){parent, type, depth, .newest = NO_OBJECT});
    vec_push(&survey->sample->by_site, (struct tally){0});
    return (uint32_t)history->sites.count - 1;
}

// Only a static field is the same root from one sample to the next.
static uint32_t root_site(struct survey *survey, const struct graph_root *root)
{
    const char *key =
        root->kind == ROOT_STATIC && root->name ? root->name : root_kind_name(root->kind);
    union map_value *index = string_map_slot(&survey->history->root_index, key, strlen(key));
    if (!index->number)
        index->number = add_site(survey, NO_SITE, UINT32_MAX) + 1;
    return (uint32_t)index->number - 1;
}

// The site above `from` at which the same kind of link has been followed before, or NO_SITE.
static uint32_t find_loop(const struct site *sites, uint32_t from, uint32_t type)
{
    if (sites[from].type == type)
        return from;
    for (uint32_t site = from; sites[site].parent != NO_SITE; site = sites[site].parent)
        if (sites[site].type == type && sites[sites[site].parent].type == sites[from].type)
            return site;
    return NO_SITE;
}

static uint32_t child_site(struct survey *survey, uint32_t parent, uint32_t type)
{
    struct history *history = survey->history;
    union map_value *index = map_slot(&history->site_index, (uint64_t)parent << 32 | type);
    if (!index->number) {
        uint32_t site = find_loop(history->sites.items, parent, type);
        uint32_t depth = history->sites.items[parent].depth;
        bool room = !depth || (depth < DEEPEST_SITE && history->sites.count < MOST_SITES);
        if (site == NO_SITE)
            site = room ? add_site(survey, parent, type) : parent;
        index->number = site + 1;
    }
    return (uint32_t)index->number - 1;
}

static bool is_newer(const struct graph *graph, uint32_t object, uint32_t other)
{
    if (other == NO_OBJECT || graph->generation[object] != graph->generation[other])
        return other == NO_OBJECT || graph->generation[object] < graph->generation[other];
    return graph->address[object] > graph->address[other];
}

// A collection's array doubles now and then, but what is in it grows evenly.
static uint64_t size_in_use(const struct graph *graph, uint32_t object, uint32_t parent)
{
    uint64_t size = graph_size(graph, object);
    const struct graph_lookup *lookup = &graph->lookup;
    if (size < LEAST_MEASURED_ARRAY || !lookup->bytes_in_use ||
        !(graph_type_of(graph, object)->flags & TYPE_ARRAY))
        return size;
    return lookup->bytes_in_use(lookup->context, graph, parent, object);
}

static void note_member(const struct graph *graph, uint32_t object, struct site *site)
{
    uint64_t address = graph->address[object];
    enum generation generation = graph->generation[object];
    if (is_newer(graph, object, site->newest))
        site->newest = object;
    if (generation == GENERATION_0 || generation == GENERATION_LARGE)
        site->young += address;
    site->keeps |= generation != GENERATION_0 || address == site->ends_before[0] ||
                   address == site->ends_before[1];
    site->ends[0] = site->ends[0] ? MIN(site->ends[0], address) : address;
    site->ends[1] = MAX(site->ends[1], address);
}

static void visit(void *context, uint32_t object, uint32_t parent, const struct graph_root *root)
{
    struct survey *survey = context;
    uint32_t type = survey->known[survey->graph->type[object]];
    uint32_t above = root ? root_site(survey, root) : survey->site_of[parent];
    uint32_t index = survey->site_of[object] = child_site(survey, above, type);
    struct site *site = &survey->history->sites.items[index];
    uint64_t size = size_in_use(survey->graph, object, parent);
    survey->sample->spare += graph_size(survey->graph, object) - size;
    tally_add(&survey->sample->by_type.items[type], (struct tally){1, size});
    tally_add(&survey->sample->by_site.items[index], (struct tally){site->type == type, size});
    if (site->type == type)
        note_member(survey->graph, object, site);
    survey->queued |= root && root->kind == ROOT_FINALIZER;
    survey->sample->queued += survey->queued;
}

static void survey_objects(struct survey *survey)
{
    struct history *history = survey->history;
    const struct graph *graph = survey->graph;
    SCOPED(free) uint32_t *site_of = xcalloc((size_t)graph->count + 1, sizeof *site_of);
    survey->site_of = site_of;
    reach_visit(graph, visit, survey, &history->reach);
    survey->sample->live = history->reach.live;
    history->sees_garbage |= !graph->live_only;
    uint64_t *dead = &survey->sample->dead_finalizable;
    vec_each (type, &graph->types)
        *dead += type->flags & TYPE_FINALIZABLE ? graph_type_total(type).count : 0;
    for (uint32_t type = 0; type < history->types.count; type++)
        if (history->types.items[type].flags & TYPE_FINALIZABLE)
            *dead -= MIN(*dead, sample_type(survey->sample, type).count);
    vec_each (site, &history->sites) {
        site->renewals +=
            history->samples.count > 1 && site->young && site->young != site->young_before;
        site->keeps |= !site->ends_before[0];
        site->turnovers += !site->keeps;
    }
}

static void survey_totals(struct survey *survey)
{
    const struct graph *graph = survey->graph;
    for (size_t type = 0; type < graph->types.count; type++)
        tally_add(&survey->sample->by_type.items[survey->known[type]],
                  graph_type_total(&graph->types.items[type]));
    survey->sample->live = survey->sample->all;
    survey->history->lacks_references = true;
    survey->history->counts_garbage |= !graph->live_only;
}

void history_add(struct history *history, const struct graph *graph, double time)
{
    struct heap_sample *sample = vec_push(
        &history->samples, (struct heap_sample){.time = time, .committed = graph->committed});
    SCOPED(free) uint32_t *known = xcalloc(graph->types.count + 1, sizeof *known);
    vec_each (type, &graph->types) {
        known[type - graph->types.items] = know_type(history, type);
        tally_add(&sample->all, graph_type_total(type));
        sample->large += type->by_generation[GENERATION_LARGE].bytes;
        sample->old +=
            type->by_generation[GENERATION_1].bytes + type->by_generation[GENERATION_2].bytes;
    }
    history->sees_collection |=
        graph->live_only || (sample > history->samples.items && sample->old != sample[-1].old);
    for (size_t generation = 0; generation < GENERATION_COUNT; generation++)
        sample->free += graph->free_space[generation].bytes;
    sample->large_free = graph->free_space[GENERATION_LARGE].bytes;
    while (sample->by_type.count < history->types.count)
        vec_push(&sample->by_type, (struct tally){0});
    vec_each (site, &history->sites) {
        site->newest = NO_OBJECT;
        site->young_before = site->young;
        site->young = 0;
        memcpy(site->ends_before, site->ends, sizeof site->ends);
        site->ends[0] = site->ends[1] = 0;
        site->keeps = false;
        vec_push(&sample->by_site, (struct tally){0});
    }

    reach_deinit(&history->reach);
    struct survey survey = {.history = history, .sample = sample, .graph = graph, .known = known};
    if (graph->totals_only)
        survey_totals(&survey);
    else
        survey_objects(&survey);
}

bool site_only_passes(const struct history *history, uint32_t index)
{
    const struct site *site = &history->sites.items[index];
    return !site->keeps && site->turnovers >= history->samples.count / 2;
}

static int64_t gain_between(const struct history *history, uint32_t site, size_t from, size_t to)
{
    const struct heap_sample *samples = history->samples.items;
    return (int64_t)(sample_site(&samples[to], site).count -
                     sample_site(&samples[from], site).count);
}

bool site_hoards(const struct history *history, uint32_t index)
{
    size_t rises = 0, intervals = history->samples.count - 1;
    for (size_t i = 0; i < intervals; i++) {
        int64_t gain = gain_between(history, index, i, i + 1);
        if (gain < 0)
            return false;
        rises += gain > 0;
    }
    return !history->sites.items[index].turnovers &&
           rises >= MAX((size_t)LEAST_INTERVALS, intervals - intervals / 4);
}

bool site_is_full(const struct history *history, uint32_t index)
{
    const struct site *site = &history->sites.items[index];
    size_t last = history->samples.count - 1;
    return last >= LEAST_INTERVALS && site->young && site->young != site->young_before &&
           llabs(gain_between(history, index, last - 1, last)) * 200 <=
               gain_between(history, index, 0, last);
}
