// The few objects under which most of a heap gathers.
#include "heap/census.h"
#include "heap/retained.h"

enum {
    MOST_HOLDERS = 5,
    LEAST_PERCENT = 5,     // of the live heap
    PASSES_ON_PERCENT = 80 // an object with this much in one child is only on the way
};

// Keeps the nodes that retain most, in order. Zero is a free place.
static void offer(const struct dominators *tree, uint32_t *best, uint32_t node)
{
    for (size_t i = 0; i < MOST_HOLDERS && node; i++) {
        if (best[i] && tree->retained[best[i]] >= tree->retained[node])
            continue;
        uint32_t displaced = best[i];
        best[i] = node;
        node = displaced;
    }
}

static uint32_t type_of(const struct dominators *tree, uint32_t node)
{
    return tree->graph->type[tree->object[node]];
}

// Children follow their parents, so one pass descends. It stops at the head of a linked list.
static uint32_t descend(const struct dominators *tree, uint32_t top)
{
    uint32_t node = top;
    for (uint32_t next = node + 1; next < tree->count; next++) {
        if (tree->parent[next] != node ||
            tree->retained[next] < tree->retained[top] / 100 * PASSES_ON_PERCENT)
            continue;
        for (uint32_t above = node; above; above = tree->parent[above])
            if (type_of(tree, above) == type_of(tree, next))
                return node;
        node = next;
    }
    return node;
}

static void name_content(const struct dominators *tree, uint32_t node, struct arena *arena,
                         struct holder *holder)
{
    const struct graph *graph = tree->graph;
    SCOPED(free) struct tally *held = xcalloc(graph->types.count, sizeof *held);
    uint32_t most = 0;
    for (uint32_t child = node + 1; child < tree->count; child++) {
        if (tree->parent[child] != node)
            continue;
        uint32_t type = type_of(tree, child);
        tally_add(&held[type], (struct tally){1, tree->retained[child]});
        most = held[type].bytes > held[most].bytes ? type : most;
    }
    holder->held_count = held[most].count;
    if (held[most].count > 1)
        holder->holds = arena_strdup(arena, graph->types.items[most].name);
}

static void choose(const struct dominators *tree, const char *pattern, uint32_t *best)
{
    const struct graph *graph = tree->graph;
    SCOPED(free) bool *selected = xcalloc(graph->types.count + 1, sizeof *selected);
    for (size_t type = 0; pattern && type < graph->types.count; type++)
        selected[type] = census_selects(pattern, graph->types.items[type].name);
    uint64_t least = tree->retained[0] / 100 * LEAST_PERCENT;
    for (uint32_t node = 1; node < tree->count; node++) {
        uint32_t parent = tree->parent[node];
        if (pattern ? selected[type_of(tree, node)] && !(parent && selected[type_of(tree, parent)])
                    : !parent && tree->retained[node] >= least)
            offer(tree, best, node);
    }
    for (size_t i = 0; !pattern && i < MOST_HOLDERS && best[i]; i++)
        best[i] = descend(tree, best[i]);
}

void census_find_holders(struct census *census, const struct dominators *tree, const char *pattern)
{
    uint32_t best[MOST_HOLDERS] = {0};
    choose(tree, pattern, best);
    DEFER(reach_deinit) struct reach reach = {0};
    reach_compute(tree->graph, &reach);
    for (size_t i = 0; i < MOST_HOLDERS && best[i]; i++) {
        struct holder holder = {.retained = tree->retained[best[i]]};
        name_content(tree, best[i], &census->arena, &holder);
        if (path_find(&reach, tree->object[best[i]], &census->arena, &holder.path))
            vec_push(&census->holders, holder);
    }
}
