#include "heap/path.h"

#include <inttypes.h>
#include <string.h>

enum {
    LONGEST_PERIOD = 8,
    LEAST_REPEATS = 3,
    KEPT_AT_EACH_END = 24, // of a path that folding leaves long
};

typedef VEC(uint32_t) object_vec;
typedef VEC(struct path_step) step_vec;

// How many times the types of chain[at, at + period) occur in a row and lead to the first again.
// The round that leads elsewhere does so by another field, so it gets steps of its own.
static size_t count_repeats(const struct graph *graph, const object_vec *chain, size_t at,
                            size_t period)
{
    size_t end = at + period;
    while (end < chain->count &&
           graph->type[chain->items[end]] == graph->type[chain->items[end - period]])
        end++;
    return (end - at - 1) / period;
}

static struct path_step fold_at(const struct graph *graph, const object_vec *chain, size_t at)
{
    struct path_step best = {.repeats = 1, .period = 1};
    for (uint32_t period = 1; period <= LONGEST_PERIOD && at + period < chain->count; period++) {
        size_t repeats = count_repeats(graph, chain, at, period);
        if (repeats >= LEAST_REPEATS && repeats * period > (size_t)best.repeats * best.period)
            best = (struct path_step){.repeats = (uint32_t)repeats, .period = period};
    }
    return best;
}

// Until they are described, steps hold their position in the chain in place of an object.
static void fold(const struct graph *graph, const object_vec *chain, step_vec *steps)
{
    for (size_t at = 0; at < chain->count;) {
        if (steps->count >= KEPT_AT_EACH_END && chain->count - at > KEPT_AT_EACH_END) {
            vec_last(steps)->skipped = (uint32_t)(chain->count - KEPT_AT_EACH_END - at);
            at = chain->count - KEPT_AT_EACH_END;
        }
        struct path_step run = fold_at(graph, chain, at);
        for (uint32_t i = 0; i < run.period; i++) {
            struct path_step step = i ? (struct path_step){.repeats = 1, .period = 1} : run;
            step.object = (uint32_t)at + i;
            vec_push(steps, step);
        }
        at += (size_t)run.repeats * run.period;
    }
}

static const char *field_between(const struct graph *graph, uint32_t from, uint32_t to,
                                 struct arena *arena)
{
    DEFER(buffer_deinit) struct buffer name = {0};
    const struct graph_lookup *lookup = &graph->lookup;
    if (!lookup->field_name || !lookup->field_name(lookup->context, graph, from, to, &name))
        return NULL;
    return name.size ? arena_strdup(arena, buffer_text(&name)) : NULL;
}

static struct path describe(const struct graph *graph, const struct graph_root *root,
                            const object_vec *chain, struct arena *arena)
{
    DEFER(vec_deinit) step_vec steps = {0};
    fold(graph, chain, &steps);
    vec_each (step, &steps) {
        size_t at = step->object;
        step->object = chain->items[at];
        step->address = graph->address[step->object];
        step->type = arena_strdup(arena, graph_type_of(graph, step->object)->name);
        step->module = arena_strdup(arena, graph_type_of(graph, step->object)->module);
        step->flags = graph_type_of(graph, step->object)->flags;
        if (at + 1 < chain->count)
            step->field = field_between(graph, step->object, chain->items[at + 1], arena);
    }
    struct path path = {
        .root = *root,
        .steps = arena_copy(arena, steps.items, steps.count * sizeof *steps.items),
        .count = steps.count,
        .length = chain->count,
    };
    path.root.name = arena_strdup(arena, root->name);
    return path;
}

// Follows `next` from `object` to the one that is its own.
static void follow(const uint32_t *next, uint32_t object, object_vec *chain)
{
    chain->count = 0;
    for (vec_push(chain, object); next[object] != object; vec_push(chain, object))
        object = next[object];
}

bool path_find(const struct reach *reach, uint32_t object, struct arena *arena, struct path *out)
{
    if (!reach_is_live(reach, object))
        return false;
    DEFER(vec_deinit) object_vec chain = {0};
    follow(reach->parent, object, &chain);
    for (size_t low = 0, high = chain.count - 1; low < high; low++, high--) {
        uint32_t kept = chain.items[low];
        chain.items[low] = chain.items[high];
        chain.items[high] = kept;
    }
    uint64_t root = map_find(&reach->root_of, chain.items[0])->number;
    *out = describe(reach->graph, &reach->graph->roots.items[root], &chain, arena);
    return true;
}

// Object i is referred to by holders[first[i]] up to holders[first[i + 1]].
static void reverse_edges(const struct graph *graph, uint32_t *first, uint32_t *holders)
{
    for (uint32_t edge = 0; edge < graph->first_edge[graph->count]; edge++)
        first[graph->edges[edge]]++;
    for (uint32_t object = 0; object < graph->count; object++)
        first[object + 1] += first[object];
    for (uint32_t from = 0; from < graph->count; from++)
        for (uint32_t edge = graph->first_edge[from]; edge < graph->first_edge[from + 1]; edge++)
            holders[--first[graph->edges[edge]]] = from;
}

// Searches backwards from the goal. Each object that leads to it gets its next step, and a rank
// that grows with its distance.
static void search_back(const struct graph *graph, uint32_t goal, uint32_t *next, uint32_t *rank)
{
    size_t edges = graph->first_edge[graph->count];
    SCOPED(free) uint32_t *first = xcalloc((size_t)graph->count + 1, sizeof *first);
    SCOPED(free) uint32_t *holders = xcalloc(edges + 1, sizeof *holders);
    SCOPED(free) uint32_t *queue = xcalloc(graph->count, sizeof *queue);
    reverse_edges(graph, first, holders);
    uint32_t queued = 0;
    next[goal] = queue[queued++] = goal;
    rank[goal] = queued;
    for (uint32_t done = 0; done < queued; done++) {
        uint32_t to = queue[done];
        for (uint32_t i = first[to]; i < first[to + 1]; i++) {
            if (rank[holders[i]])
                continue;
            next[holders[i]] = to;
            queue[queued++] = holders[i];
            rank[holders[i]] = queued;
        }
    }
}

struct ranked_root {
    const struct graph_root *root;
    uint32_t rank;
};

static int compare_roots(const void *left, const void *right)
{
    const struct ranked_root *a = left, *b = right;
    if (a->root->kind != b->root->kind)
        return COMPARE(a->root->kind, b->root->kind);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->root, b->root);
}

size_t path_find_all(const struct graph *graph, uint32_t object, size_t limit, struct arena *arena,
                     struct path **out)
{
    SCOPED(free) uint32_t *next = xcalloc(graph->count, sizeof *next);
    SCOPED(free) uint32_t *rank = xcalloc(graph->count, sizeof *rank);
    search_back(graph, object, next, rank);
    DEFER(vec_deinit) VEC(struct ranked_root) roots = {0};
    vec_each (root, &graph->roots)
        if (rank[root->object])
            vec_push(&roots, (struct ranked_root){root, rank[root->object]});
    vec_sort(&roots, compare_roots);

    size_t count = MIN(limit, roots.count);
    *out = arena_alloc(arena, count, sizeof **out);
    DEFER(vec_deinit) object_vec chain = {0};
    for (size_t i = 0; i < count; i++) {
        follow(next, roots.items[i].root->object, &chain);
        (*out)[i] = describe(graph, roots.items[i].root, &chain, arena);
    }
    return count;
}

static const char *root_line(const struct graph_root *root, struct arena *arena)
{
    DEFER(buffer_deinit) struct buffer line = {0};
    buffer_puts(&line, root_kind_name(root->kind));
    if (root->thread)
        buffer_printf(&line, " of thread %" PRId64, root->thread);
    if (root->name && root->kind == ROOT_STATIC)
        buffer_printf(&line, " %s", root->name);
    else if (root->name && !strcasestr(buffer_text(&line), root->name))
        buffer_printf(&line, " (%s)", root->name);
    return arena_strdup(arena, buffer_text(&line));
}

static const char *step_line(const struct path_step *step, struct arena *arena)
{
    DEFER(buffer_deinit) struct buffer line = {0};
    buffer_puts(&line, step->type);
    if (step->field && step->field[0] == '[' && line.size > 2 &&
        !strcmp(line.data + line.size - 2, "[]"))
        buffer_truncate(&line, line.size - 2);
    if (step->field)
        buffer_printf(&line, "%s%s", step->field[0] == '[' ? "" : ".", step->field);
    if (step->repeats > 1 && step->period > 1)
        buffer_printf(&line, " (x%" PRIu32 ", with the next %" PRIu32 ")", step->repeats,
                      step->period - 1);
    else if (step->repeats > 1)
        buffer_printf(&line, " (x%" PRIu32 ")", step->repeats);
    if (step->skipped)
        buffer_printf(&line, " (then %" PRIu32 " more objects)", step->skipped);
    return arena_strdup(arena, buffer_text(&line));
}

void path_lines(const struct path *path, struct arena *arena, string_vec *out)
{
    vec_push(out, root_line(&path->root, arena));
    for (size_t i = 0; i < path->count; i++)
        vec_push(out, step_line(&path->steps[i], arena));
}
