#include "dotnet/clr_walk.h"

enum {
    PAGE = 4096,
    RECENT_TYPES = 1024,
};

struct known_type {
    uint64_t address;
    const struct clr_type *type;
    uint32_t index; // in the graph
};

struct walker {
    struct clr *clr;
    struct clr_walk *walk;
    struct graph *graph;
    struct clr_window window;
    const struct range *unused, *unused_end; // the next one first
    size_t allocating_threads;
    struct map indexes; // by method table: one more than its index
    struct known_type recent[RECENT_TYPES];
};

void clr_window_deinit(struct clr_window *window)
{
    free(TAKE(window->bytes));
    window->size = 0;
}

const uint8_t *clr_window_move(struct clr_window *window, uint64_t address, uint64_t size)
{
    if (!window->bytes)
        window->bytes = xmalloc(CLR_WINDOW_LIMIT);
    bool in_order = address - window->start < window->size + 2 * (uint64_t)PAGE;
    window->step = in_order ? MIN(MAX(2 * window->step, PAGE), CLR_WINDOW_LIMIT) : PAGE;
    uint64_t wanted = MAX(window->step - address % PAGE, size);
    window->start = address;
    window->size = target_read_some(window->clr->view, address, window->bytes, wanted);
    return size <= window->size ? window->bytes : NULL;
}

static inline bool read_word(struct walker *walker, uint64_t address, uint64_t *out)
{
    const uint8_t *bytes = clr_window_at(&walker->window, address, sizeof *out);
    if (bytes)
        memcpy(out, bytes, sizeof *out);
    return bytes != NULL;
}

static bool learn_type(struct walker *walker, uint64_t address, struct known_type *out)
{
    const struct clr_type *type = clr_type_at(walker->clr, address);
    if (!type || type->base_size < CLR_SMALLEST_OBJECT - 2)
        return false;
    uint64_t *index = &map_slot(&walker->indexes, address)->number;
    if (!*index && address != walker->clr->globals.free)
        *index = graph_add_type(walker->graph, &(struct graph_type){"", .handle = address}) + 1;
    *out = (struct known_type){address, type, (uint32_t)*index - 1};
    return true;
}

static inline const struct known_type *type_for(struct walker *walker, uint64_t first_word)
{
    uint64_t address = clr_strip_marks(first_word);
    struct known_type *known = &walker->recent[address / CLR_WORD % RECENT_TYPES];
    return address && (known->address == address || learn_type(walker, address, known)) ? known
                                                                                        : NULL;
}

// A dump may leave out pages that were never written. Those are inside objects, and zero.
static inline uint32_t add_run(struct walker *walker, uint64_t slot, uint64_t count, bool is_pinned)
{
    uint32_t mask = 0;
    for (uint64_t i = 0, value; i < count; i++, slot += CLR_WORD) {
        if (!read_word(walker, slot, &value)) {
            uint64_t rest = (PAGE - 1 - slot % PAGE) / CLR_WORD;
            i += rest;
            slot += rest * CLR_WORD;
        } else if (value && !(is_pinned && map_find(walker->walk->statics, slot))) {
            graph_add_edge(walker->graph, value);
            mask |= i < CLR_MASKED_SLOTS ? 1U << i : 0;
        }
    }
    return mask;
}

static inline void add_edges(struct walker *walker, uint64_t object, const struct clr_type *type,
                             uint32_t length, bool is_pinned)
{
    const struct clr_run *runs = type->runs, *end = runs + type->run_count;
    uint64_t element = object + type->base_size - CLR_WORD;
    uint32_t mask = 0;
    if (!type->component_size) {
        for (uint32_t place = 0; runs < end; place += runs++->count) {
            uint32_t bits = add_run(walker, object + runs->offset, runs->count, false);
            mask |= place < CLR_MASKED_SLOTS ? bits << place : 0;
        }
    } else if (runs < end && runs->count * CLR_WORD == type->component_size) {
        mask = add_run(walker, element, (uint64_t)length * runs->count, is_pinned);
    } else if (runs < end) {
        for (uint32_t i = 0; i < length; i++, element += type->component_size)
            for (const struct clr_run *run = runs; run < end; run++)
                add_run(walker, element + run->offset, run->count, false);
    }
    if (type->allocator_handle)
        graph_add_edge(walker->graph, clr_word(walker->clr, type->allocator_handle));
    if (walker->walk->wants_masks)
        vec_push(&walker->walk->masks, (uint16_t)mask);
}

// Returns the room that it takes, or 0 if there is no sound object at the address.
static inline uint64_t take_object(struct walker *walker, uint64_t object, uint64_t limit,
                                   enum generation generation)
{
    uint64_t head[2];
    const uint8_t *bytes = clr_window_at(&walker->window, object, sizeof head);
    if (bytes)
        memcpy(head, bytes, sizeof head);
    else if (read_word(walker, object, &head[0]))
        head[1] = 0;
    else
        return 0;
    const struct known_type *known = type_for(walker, head[0]);
    if (!known)
        return 0;
    uint64_t size = clr_size_of(known->type, (uint32_t)head[1]);
    if (size > limit - object)
        return 0;
    if (known->address == walker->clr->globals.free) {
        graph_add_free(walker->graph, size, generation);
        if (walker->walk->free_blocks)
            vec_push(walker->walk->free_blocks, {object, object + size});
    } else {
        graph_add_object(walker->graph, object, known->index, size, generation);
        if (!walker->graph->totals_only)
            add_edges(walker, object, known->type, (uint32_t)head[1],
                      generation == GENERATION_PINNED);
    }
    return ALIGN_UP(size, CLR_WORD);
}

// Where objects seem to go on: at any type after zeroes, else at one that was met before.
static uint64_t find_next_object(struct walker *walker, uint64_t at, uint64_t limit)
{
    bool only_zeroes = true;
    for (uint64_t start = at, word; at < limit && read_word(walker, at, &word); at += CLR_WORD) {
        if (at > start && word &&
            (map_find(&walker->indexes, word) ||
             (only_zeroes && clr_type_named(walker->clr, word))))
            break;
        only_zeroes &= !word;
    }
    return MIN(at, limit);
}

static uint64_t step_over_fault(struct walker *walker, uint64_t at, uint64_t previous,
                                uint64_t limit, enum generation generation)
{
    struct clr_walk *walk = walker->walk;
    uint64_t word;
    if (!read_word(walker, at, &word)) {
        walk->missing_bytes += limit - at;
        return limit;
    }
    uint64_t next = find_next_object(walker, at, limit);
    // A thread takes the room first, and writes the type and the length afterwards.
    if (walker->allocating_threads && generation != GENERATION_1 && generation != GENERATION_2 &&
        !word) {
        walker->allocating_threads--;
        return next;
    }
    if (!walk->damaged_bytes) {
        walk->first_damage = at;
        walk->before_damage = previous;
    }
    walk->damaged_bytes += next - at;
    return next;
}

static void walk_segment(struct walker *walker, const struct clr_segment *segment)
{
    uint64_t at = segment->start, previous = 0;
    while (at < segment->end) {
        while (walker->unused < walker->unused_end && walker->unused->start < at)
            walker->unused++;
        bool meets_unused =
            walker->unused < walker->unused_end && walker->unused->start < segment->end;
        uint64_t limit = meets_unused ? walker->unused->start : segment->end;
        while (at < limit) {
            uint64_t room = take_object(walker, at, segment->end, segment->generation);
            if (room)
                previous = at;
            at = room ? at + room
                      : step_over_fault(walker, at, previous, limit, segment->generation);
        }
        if (meets_unused && at == limit)
            at = walker->unused->end;
    }
}

void clr_walk_heap(struct clr *clr, const struct clr_gc *gc, struct clr_walk *walk)
{
    SCOPED(free) struct walker *walker = xcalloc(1, sizeof *walker);
    walker->clr = walker->window.clr = clr;
    walker->walk = walk;
    walker->graph = walk->graph;
    walker->unused = gc->unused.items;
    walker->unused_end = gc->unused.items + gc->unused.count;
    vec_each (thread, &gc->threads)
        walker->allocating_threads += thread->data.cooperative != 0;
    vec_each (segment, &gc->segments)
        walk_segment(walker, segment);
    clr_window_deinit(&walker->window);
    map_deinit(&walker->indexes);
}
