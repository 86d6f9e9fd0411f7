// Lengauer and Tarjan's algorithm with path compression, O(E log N). Semi-NCA would save a pass,
// but is quadratic on a common shape: a long list whose items are also in a table.
#include "heap/retained.h"

#include <string.h>

// Nodes are numbered in depth-first order. Arrays change jobs as the work goes on, so that six
// words an object suffice.
struct work {
    const struct graph *graph;
    uint32_t count;
    uint32_t *object;
    uint32_t *ancestor; // the depth-first parent, until paths are compressed
    uint32_t *semi;     // during the search: the next edge to follow
    uint32_t *label;    // until the edges are sorted: each object's node, or 0
    // The first node whose semidominator this is; then the next in the same list; then the
    // dominator.
    uint32_t *link;
    // The higher-numbered nodes that refer to node i: later[first[i]] up to later[first[i + 1]].
    uint32_t *first, *later;
};

static uint32_t enter(struct work *work, uint32_t object, uint32_t parent)
{
    uint32_t node = work->count++;
    work->label[object] = node;
    work->object[node] = object;
    work->ancestor[node] = parent;
    work->semi[node] = work->graph->first_edge[object];
    return node;
}

static void search_from(struct work *work, uint32_t object)
{
    const struct graph *graph = work->graph;
    for (uint32_t node = enter(work, object, 0); node;) {
        if (work->semi[node] == graph->first_edge[work->object[node] + 1]) {
            work->semi[node] = work->ancestor[node];
            node = work->ancestor[node];
            continue;
        }
        uint32_t to = graph->edges[work->semi[node]++];
        if (!work->label[to])
            node = enter(work, to, node);
    }
}

// An edge from a lower node is a candidate semidominator as it stands. Only the others are kept.
static void sort_edges(struct work *work)
{
    const struct graph *graph = work->graph;
    const uint32_t *node_of = work->label;
    vec_each (root, &graph->roots)
        work->semi[node_of[root->object]] = 0;
    for (uint32_t object = 0; object < graph->count; object++) {
        uint32_t from = node_of[object];
        for (uint32_t i = graph->first_edge[object]; from && i < graph->first_edge[object + 1];
             i++) {
            uint32_t to = node_of[graph->edges[i]];
            work->first[to] += from > to;
            work->semi[to] = MIN(work->semi[to], from);
        }
    }
    for (uint32_t node = 0; node < work->count; node++)
        work->first[node + 1] += work->first[node];
    work->later = xcalloc((size_t)work->first[work->count] + 1, sizeof *work->later);
    for (uint32_t object = 0; object < graph->count; object++)
        for (uint32_t i = graph->first_edge[object];
             node_of[object] && i < graph->first_edge[object + 1]; i++)
            if (node_of[object] > node_of[graph->edges[i]])
                work->later[--work->first[node_of[graph->edges[i]]]] = node_of[object];
}

// The node with the lowest semidominator among `node` and its ancestors above `limit`.
// The way up is remembered by turning its links round, since it can be millions long.
static uint32_t evaluate(struct work *work, uint32_t node, uint32_t limit)
{
    uint32_t *ancestor = work->ancestor, *label = work->label;
    uint32_t below = 0;
    while (ancestor[node] > limit) {
        uint32_t above = ancestor[node];
        ancestor[node] = below;
        below = node;
        node = above;
    }
    while (below) {
        uint32_t next = ancestor[below];
        ancestor[below] = ancestor[node];
        if (work->semi[label[node]] < work->semi[label[below]])
            label[below] = label[node];
        node = below;
        below = next;
    }
    return label[node];
}

static void settle_list(struct work *work, uint32_t semi)
{
    for (uint32_t node = work->link[semi], next; node; node = next) {
        next = work->link[node];
        uint32_t lowest = evaluate(work, node, semi);
        work->link[node] = work->semi[lowest] < semi ? lowest : semi;
    }
}

static void find_dominators(struct work *work)
{
    uint32_t *semi = work->semi, *link = work->link;
    for (uint32_t node = work->count - 1; node; node--) {
        settle_list(work, node);
        for (uint32_t i = work->first[node]; i < work->first[node + 1]; i++) {
            uint32_t candidate = semi[evaluate(work, work->later[i], node)];
            semi[node] = MIN(semi[node], candidate);
        }
        work->label[node] = node;
        if (semi[node] == work->ancestor[node]) {
            link[node] = semi[node];
        } else {
            link[node] = link[semi[node]];
            link[semi[node]] = node;
        }
    }
    settle_list(work, 0);
    link[0] = 0;
    for (uint32_t node = 1; node < work->count; node++)
        if (link[node] != semi[node])
            link[node] = link[link[node]];
}

static void build_tree(const struct graph *graph, struct dominators *out)
{
    size_t room = (size_t)graph->count + 2;
    SCOPED(free) uint32_t *ancestor = xcalloc(room, sizeof *ancestor);
    SCOPED(free) uint32_t *semi = xcalloc(room, sizeof *semi);
    SCOPED(free) uint32_t *label = xcalloc(room, sizeof *label);
    SCOPED(free) uint32_t *first = xcalloc(room, sizeof *first);
    out->object = xcalloc(room, sizeof *out->object);
    out->parent = xcalloc(room, sizeof *out->parent);
    out->object[0] = NO_OBJECT;
    struct work work = {graph, 1, out->object, ancestor, semi, label, out->parent, first, NULL};
    vec_each (root, &graph->roots)
        if (!label[root->object])
            search_from(&work, root->object);
    sort_edges(&work);
    find_dominators(&work);
    free(work.later);
    out->count = work.count;
}

void dominators_compute(const struct graph *graph, struct dominators *out)
{
    *out = (struct dominators){.graph = graph};
    build_tree(graph, out);
    out->retained = xcalloc(out->count, sizeof *out->retained);
    for (uint32_t node = out->count - 1; node; node--) {
        out->retained[node] += graph_size(graph, out->object[node]);
        out->retained[out->parent[node]] += out->retained[node];
    }
}

void dominators_deinit(struct dominators *tree)
{
    free(tree->object);
    free(tree->parent);
    free(tree->retained);
    *tree = (struct dominators){0};
}

void dominators_by_group(const struct dominators *tree, const uint32_t *group_of_type,
                         size_t group_count, uint64_t *retained)
{
    SCOPED(free) uint32_t *child = xcalloc(tree->count, sizeof *child);
    SCOPED(free) uint32_t *sibling = xcalloc(tree->count, sizeof *sibling);
    SCOPED(free) uint32_t *open = xcalloc(group_count + 1, sizeof *open); // on the way to a node
    for (uint32_t node = tree->count - 1; node; node--) {
        sibling[node] = child[tree->parent[node]];
        child[tree->parent[node]] = node;
    }
    memset(retained, 0, group_count * sizeof *retained);
    const uint32_t *type = tree->graph->type;
    for (uint32_t node = child[0]; node;) {
        uint32_t group = group_of_type[type[tree->object[node]]];
        if (!open[group]++)
            retained[group] += tree->retained[node];
        uint32_t next = child[node];
        for (; !next && node; node = tree->parent[node]) {
            open[group_of_type[type[tree->object[node]]]]--;
            next = sibling[node];
        }
        node = next;
    }
}

// Marks what `start` leads to and is not marked yet.
static struct tally mark(const struct graph *graph, uint32_t start, bool *marked, uint32_t *stack)
{
    struct tally tally = {0};
    size_t depth = 0;
    if (!marked[start])
        stack[depth++] = start;
    marked[start] = true;
    while (depth) {
        uint32_t from = stack[--depth];
        tally.count++;
        tally.bytes += graph_size(graph, from);
        for (uint32_t edge = graph->first_edge[from]; edge < graph->first_edge[from + 1]; edge++) {
            if (!marked[graph->edges[edge]])
                stack[depth++] = graph->edges[edge];
            marked[graph->edges[edge]] = true;
        }
    }
    return tally;
}

void retained_by_object(const struct graph *graph, uint32_t object, struct tally *reachable,
                        struct tally *retained)
{
    SCOPED(free) bool *marked = xcalloc(graph->count, sizeof *marked);
    SCOPED(free) uint32_t *stack = xcalloc(graph->count, sizeof *stack);
    *reachable = mark(graph, object, marked, stack);
    memset(marked, 0, graph->count * sizeof *marked);
    marked[object] = true;
    vec_each (root, &graph->roots)
        mark(graph, root->object, marked, stack);
    marked[object] = false;
    *retained = mark(graph, object, marked, stack);
}
