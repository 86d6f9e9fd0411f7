#include "heap/reach.h"

#include <string.h>

struct search {
    struct reach *reach;
    reach_visitor *visit;
    void *context;
    uint32_t dead_end; // a type, or UINT32_MAX
    uint32_t *queue;
    size_t done;
};

static void discover(struct search *search, uint32_t object, uint32_t parent,
                     const struct graph_root *root)
{
    struct reach *reach = search->reach;
    reach->parent[object] = parent;
    reach->live.bytes += graph_size(reach->graph, object);
    search->queue[reach->live.count++] = object;
    if (search->visit)
        search->visit(search->context, object, parent, root);
}

static void spread(struct search *search)
{
    const struct reach *reach = search->reach;
    const struct graph *graph = reach->graph;
    while (search->done < reach->live.count) {
        uint32_t from = search->queue[search->done++];
        if (graph->type[from] == search->dead_end)
            continue;
        for (uint32_t edge = graph->first_edge[from]; edge < graph->first_edge[from + 1]; edge++)
            if (!reach_is_live(reach, graph->edges[edge]))
                discover(search, graph->edges[edge], from, NULL);
    }
}

static void run(const struct graph *graph, struct search search, struct reach *out)
{
    size_t room = (size_t)graph->count + 1;
    *out = (struct reach){.graph = graph, .parent = xmalloc(room * sizeof *out->parent)};
    memset(out->parent, 0xff, room * sizeof *out->parent);
    SCOPED(free) uint32_t *queue = xcalloc(room, sizeof *queue);
    search.reach = out;
    search.queue = queue;
    // Of each kind, a thread's own come last: they often only borrow what the process holds.
    for (unsigned rank = 0; rank < 2 * ROOT_KIND_COUNT; rank++) {
        vec_each (root, &graph->roots) {
            if (2 * root->kind + (root->thread != 0) != rank || reach_is_live(out, root->object))
                continue;
            map_slot(&out->root_of, root->object)->number = root - graph->roots.items;
            discover(&search, root->object, root->object, root);
        }
        spread(&search);
    }
}

void reach_visit(const struct graph *graph, reach_visitor *visit, void *context, struct reach *out)
{
    run(graph, (struct search){.visit = visit, .context = context, .dead_end = UINT32_MAX}, out);
}

void reach_around(const struct graph *graph, uint32_t type, struct reach *out)
{
    run(graph, (struct search){.dead_end = type}, out);
}

void reach_compute(const struct graph *graph, struct reach *out)
{
    reach_visit(graph, NULL, NULL, out);
}

void reach_deinit(struct reach *reach)
{
    free(reach->parent);
    map_deinit(&reach->root_of);
    *reach = (struct reach){0};
}
