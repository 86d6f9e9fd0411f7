// Strings that a heap holds more than once. They are told apart by a 64-bit hash of their text.
#include "heap/census.h"

enum {
    MOST_DUPLICATES = 100,
    SHOWN_BYTES = 200,
};

struct copies {
    uint32_t object, count;
    uint64_t wasted;
};

static int compare_waste(const void *left, const void *right)
{
    const struct copies *a = left, *b = right;
    return a->wasted != b->wasted ? COMPARE(b->wasted, a->wasted) : COMPARE(a->object, b->object);
}

static bool read_text(const struct graph *graph, uint32_t object, struct buffer *text)
{
    buffer_truncate(text, 0);
    return graph->lookup.string_text(graph->lookup.context, graph, object, text);
}

static struct duplicate describe(const struct graph *graph, const struct copies *copies,
                                 struct arena *arena)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    size_t whole = read_text(graph, copies->object, &text) ? text.size : 0;
    size_t shown = MIN(whole, SHOWN_BYTES);
    while (shown && shown < whole && (text.data[shown] & 0xc0) == 0x80)
        shown--;
    return (struct duplicate){arena_strndup(arena, buffer_text(&text), shown), shown < whole,
                              copies->count, copies->wasted};
}

void census_find_duplicates(struct census *census, const struct graph *graph,
                            const struct reach *only_live)
{
    DEFER(map_deinit) struct map seen = {0}; // the first object in the high half, the count below
    DEFER(buffer_deinit) struct buffer text = {0};
    for (uint32_t object = 0; object < graph->count; object++) {
        if (!(graph_type_of(graph, object)->flags & TYPE_STRING) ||
            (only_live && !reach_is_live(only_live, object)) || !read_text(graph, object, &text))
            continue;
        uint64_t key = hash_bytes(buffer_text(&text), text.size) + graph_size(graph, object);
        union map_value *entry = map_slot(&seen, key);
        entry->number = (entry->number ? entry->number : (uint64_t)object << 32) + 1;
    }

    DEFER(vec_deinit) VEC(struct copies) all = {0};
    map_each (entry, &seen) {
        struct copies copies = {.object = (uint32_t)(entry->value.number >> 32),
                                .count = (uint32_t)entry->value.number};
        copies.wasted = (copies.count - 1) * graph_size(graph, copies.object);
        census->duplicate_waste += copies.wasted;
        if (copies.wasted)
            vec_push(&all, copies);
    }
    vec_sort(&all, compare_waste);
    for (size_t i = 0; i < MIN(all.count, MOST_DUPLICATES); i++)
        vec_push(&census->duplicates, describe(graph, &all.items[i], &census->arena));
    census->has_strings = true;
}
