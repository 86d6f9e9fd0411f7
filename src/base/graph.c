#include "base/graph.h"

#include <string.h>

#include "base/order.h"

enum {
    PAGE_SHIFT = 12
};

void graph_deinit(struct graph *graph)
{
    if (graph->lookup.close)
        graph->lookup.close(graph->lookup.context);
    vec_deinit(&graph->warnings);
    vec_deinit(&graph->types);
    vec_deinit(&graph->roots);
    vec_deinit(&graph->pending);
    vec_deinit(&graph->late_edges);
    map_deinit(&graph->long_sizes);
    map_deinit(&graph->pages);
    arena_deinit(&graph->arena);
    free(graph->address);
    free(graph->type);
    free(graph->generation);
    free(graph->short_size);
    free(graph->first_edge);
    free(graph->edges);
    free(graph->by_address);
    *graph = (struct graph){0};
}

uint32_t graph_add_type(struct graph *graph, const struct graph_type *type)
{
    vec_push(&graph->types, (struct graph_type){
                                .name = arena_strdup(&graph->arena, type->name ? type->name : "?"),
                                .module = arena_strdup(&graph->arena, type->module),
                                .handle = type->handle,
                                .flags = type->flags,
                            });
    return (uint32_t)graph->types.count - 1;
}

void graph_add_totals(struct graph *graph, uint32_t type, struct tally tally,
                      enum generation generation)
{
    ASSERT(type < graph->types.count && generation < GENERATION_COUNT);
    tally_add(&graph->types.items[type].by_generation[generation], tally);
}

// Room that is never touched costs no memory, and large blocks move without being copied.
static void resize_objects(struct graph *graph, size_t capacity)
{
    graph->capacity = capacity;
    graph->address = xreallocarray(graph->address, capacity, sizeof *graph->address);
    graph->type = xreallocarray(graph->type, capacity, sizeof *graph->type);
    graph->generation = xreallocarray(graph->generation, capacity, sizeof *graph->generation);
    graph->short_size = xreallocarray(graph->short_size, capacity, sizeof *graph->short_size);
    graph->first_edge = xreallocarray(graph->first_edge, capacity + 1, sizeof *graph->first_edge);
}

void graph_reserve(struct graph *graph, size_t objects, size_t edges)
{
    if (graph->totals_only || graph->count)
        return;
    resize_objects(graph, objects + 1);
    memset(graph->address, 0, objects * sizeof *graph->address);
    memset(graph->type, 0, objects * sizeof *graph->type);
    memset(graph->generation, 0, objects * sizeof *graph->generation);
    memset(graph->short_size, 0, objects * sizeof *graph->short_size);
    memset(graph->first_edge, 0, objects * sizeof *graph->first_edge);
    vec_reserve(&graph->pending, edges + 1);
    memset(graph->pending.items, 0, edges * sizeof *graph->pending.items);
}

void graph_add_object(struct graph *graph, uint64_t address, uint32_t type, uint64_t size,
                      enum generation generation)
{
    graph_add_totals(graph, type, (struct tally){1, size}, generation);
    if (graph->totals_only)
        return;
    if (graph->count >= NO_OBJECT - 2) {
        graph->overflowed = true;
        return;
    }
    if (graph->count == graph->capacity)
        resize_objects(graph, MAX(graph->capacity * 2, 1024));
    uint32_t object = graph->count++;
    graph->address[object] = address;
    graph->type[object] = type;
    graph->generation[object] = (uint8_t)generation;
    graph->short_size[object] = (uint32_t)MIN(size, UINT32_MAX);
    graph->first_edge[object] = (uint32_t)graph->pending.count;
    if (size >= UINT32_MAX)
        map_slot(&graph->long_sizes, object)->number = size;
}

void graph_add_late_edge(struct graph *graph, uint64_t from, uint64_t to)
{
    if (graph->totals_only)
        return;
    vec_push(&graph->late_edges, from);
    vec_push(&graph->late_edges, to);
}

void graph_add_root(struct graph *graph, const struct graph_root *root)
{
    if (!graph->totals_only && root->address)
        vec_push(&graph->roots, *root)->name = arena_strdup(&graph->arena, root->name);
}

void graph_add_free(struct graph *graph, uint64_t size, enum generation generation)
{
    tally_add(&graph->free_space[generation], (struct tally){1, size});
}

void graph_warn(struct graph *graph, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    vec_push(&graph->warnings, arena_strdup(&graph->arena, buffer_text(&text)));
}

// Objects are looked up by rank. A rank is the object's own number, unless the objects came in
// so little order that they had to be sorted.
static uint32_t object_at(const struct graph *graph, uint32_t rank)
{
    return graph->by_address ? graph->by_address[rank] : rank;
}

static uint64_t address_at(const struct graph *graph, uint32_t rank)
{
    return graph->address[object_at(graph, rank)];
}

// Maps each page to the ranks that start in it: the first in the high half, the end in the low.
// False if some page's objects are not one ascending run.
static bool index_pages(struct graph *graph)
{
    for (uint32_t first = 0, end; first < graph->count; first = end) {
        uint64_t page = address_at(graph, first) >> PAGE_SHIFT;
        for (end = first + 1; end < graph->count && address_at(graph, end) >> PAGE_SHIFT == page;
             end++)
            if (address_at(graph, end) < address_at(graph, end - 1))
                return false;
        union map_value *ranks = map_slot(&graph->pages, page);
        if (ranks->number)
            return false;
        ranks->number = (uint64_t)first << 32 | end;
    }
    return true;
}

static int compare_addresses(const void *a, const void *b, void *addresses)
{
    const uint64_t *address = addresses;
    return COMPARE(address[*(const uint32_t *)a], address[*(const uint32_t *)b]);
}

static void index_objects(struct graph *graph)
{
    if (index_pages(graph))
        return;
    map_deinit(&graph->pages);
    graph->by_address = xcalloc(graph->count, sizeof *graph->by_address);
    for (uint32_t i = 0; i < graph->count; i++)
        graph->by_address[i] = i;
    qsort_r(graph->by_address, graph->count, sizeof *graph->by_address, compare_addresses,
            graph->address);
    ASSERT(index_pages(graph));
}

// The last object that starts in `page` at or below `address`, or NO_OBJECT.
static uint32_t find_in_page(const struct graph *graph, uint64_t page, uint64_t address)
{
    const union map_value *ranks = map_find(&graph->pages, page);
    if (!ranks)
        return NO_OBJECT;
    uint32_t rank = (uint32_t)(ranks->number >> 32);
    for (uint32_t span = (uint32_t)ranks->number - rank; span > 1; span -= span / 2)
        rank += address_at(graph, rank + span / 2) <= address ? span / 2 : 0;
    return address_at(graph, rank) <= address ? object_at(graph, rank) : NO_OBJECT;
}

uint32_t graph_find(const struct graph *graph, uint64_t address)
{
    uint32_t object = find_in_page(graph, address >> PAGE_SHIFT, address);
    return object != NO_OBJECT && graph->address[object] == address ? object : NO_OBJECT;
}

uint32_t graph_find_containing(const struct graph *graph, uint64_t address)
{
    uint64_t page = address >> PAGE_SHIFT;
    uint32_t object = find_in_page(graph, page, address);
    if (object == NO_OBJECT && page)
        object = find_in_page(graph, page - 1, address);
    if (object == NO_OBJECT) { // deep inside a large object, or in none
        uint64_t nearest = 0;
        map_each (entry, &graph->pages)
            if (entry->key < page && entry->key > nearest)
                nearest = entry->key;
        object = find_in_page(graph, nearest, address);
    }
    if (object == NO_OBJECT)
        return NO_OBJECT;
    uint64_t offset = address - graph->address[object];
    return !offset || offset < graph_size(graph, object) ? object : NO_OBJECT;
}

// Most references lead to a neighbour, or to the neighbour of the last one's target.
static uint32_t find_near(const struct graph *graph, uint64_t address, uint32_t from, uint32_t last)
{
    const uint32_t guesses[] = {from + 1, from - 1, last + 1, last + 2};
    for (size_t i = 0; i < COUNT_OF(guesses); i++)
        if (guesses[i] < graph->count && graph->address[guesses[i]] == address)
            return guesses[i];
    return graph_find(graph, address);
}

// Writes the numbers over the addresses that they replace.
static void resolve_edges(struct graph *graph)
{
    char *bytes = (char *)graph->pending.items;
    uint32_t kept = 0, last = 0;
    graph->first_edge[graph->count] = (uint32_t)graph->pending.count;
    for (uint32_t from = 0; from < graph->count; from++) {
        uint32_t edge = graph->first_edge[from];
        graph->first_edge[from] = kept;
        for (; edge < graph->first_edge[from + 1]; edge++) {
            uint32_t to = find_near(graph, graph->pending.items[edge], from, last);
            if (to == NO_OBJECT) {
                graph->dangling++;
                continue;
            }
            memcpy(bytes + sizeof to * kept++, &to, sizeof to);
            last = to;
        }
    }
    graph->first_edge[graph->count] = kept;
    graph->edges = xreallocarray(TAKE(graph->pending.items), kept + graph->late_edges.count / 2 + 1,
                                 sizeof *graph->edges);
    vec_deinit(&graph->pending);
}

// Works from the last object down, so that each edge moves once.
static void merge_late_edges(struct graph *graph)
{
    DEFER(vec_deinit) u64_vec late = {0};
    for (size_t i = 0; i < graph->late_edges.count; i += 2) {
        uint32_t from = graph_find(graph, graph->late_edges.items[i]);
        uint32_t to = graph_find(graph, graph->late_edges.items[i + 1]);
        if (from != NO_OBJECT && to != NO_OBJECT)
            vec_push(&late, (uint64_t)from << 32 | to);
    }
    vec_deinit(&graph->late_edges);
    vec_sort(&late, compare_u64);
    for (uint32_t object = graph->count; late.count && object--;) {
        uint32_t first = graph->first_edge[object], end = graph->first_edge[object + 1];
        graph->first_edge[object + 1] += (uint32_t)late.count;
        for (; late.count && *vec_last(&late) >> 32 == object; late.count--)
            graph->edges[end + late.count - 1] = (uint32_t)*vec_last(&late);
        memmove(graph->edges + first + late.count, graph->edges + first,
                (end - first) * sizeof *graph->edges);
    }
}

static void resolve_roots(struct graph *graph)
{
    size_t kept = 0;
    vec_each (root, &graph->roots) {
        root->object = graph_find_containing(graph, root->address);
        if (root->object != NO_OBJECT)
            graph->roots.items[kept++] = *root;
    }
    graph->roots.count = kept;
}

struct error *graph_finish(struct graph *graph)
{
    if (graph->totals_only || graph->edges)
        return NULL;
    if (graph->overflowed ||
        graph->pending.count + graph->late_edges.count + graph->roots.count >= UINT32_MAX)
        return error_remedy(error_new("the heap has more than 4 billion objects or references"),
                            "`hindcast heap` without --retained has no such limit");
    resize_objects(graph, (size_t)graph->count + 1); // gives back what was reserved in vain
    index_objects(graph);
    resolve_edges(graph);
    merge_late_edges(graph);
    resolve_roots(graph);
    return NULL;
}

struct tally graph_type_total(const struct graph_type *type)
{
    struct tally total = {0};
    for (size_t i = 0; i < GENERATION_COUNT; i++)
        tally_add(&total, type->by_generation[i]);
    return total;
}

const char *generation_name(enum generation generation)
{
    static const char *const names[GENERATION_COUNT] = {"gen0",   "gen1",   "gen2",   "large",
                                                        "pinned", "frozen", "unknown"};
    return names[generation];
}

const char *root_kind_name(enum root_kind kind)
{
    static const char *const names[ROOT_KIND_COUNT] = {
        "static", "strong handle", "pinned handle", "stack", "runtime root", "finalizer queue"};
    return names[kind];
}
