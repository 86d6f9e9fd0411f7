#include "dotnet/clr_lookup.h"

#include "base/strings.h"
#include "base/unicode.h"

enum {
    STRING_PIECE = CLR_WINDOW_LIMIT / 4, // in letters
};

struct lookup {
    struct clr *clr;
    uint16_t *masks; // by object; NULL if the target does not change
    struct clr_window window;
};

// Walks a type's reference slots in order.
struct slots {
    const struct clr_type *type;
    uint64_t base, end; // as offsets in the object
    size_t run, within;
};

static struct slots slots_of(const struct clr_type *type, uint64_t size)
{
    return (struct slots){type, type->component_size ? type->base_size - CLR_WORD : 0,
                          .end = size - CLR_WORD};
}

// The next offset, or 0 after the last.
static uint64_t next_slot(struct slots *slots)
{
    const struct clr_type *type = slots->type;
    while (slots->base < slots->end) {
        if (slots->run == type->run_count) {
            if (!type->component_size || !type->run_count)
                break;
            slots->base += type->component_size;
            slots->run = 0;
        } else if (slots->within == type->runs[slots->run].count) {
            slots->run++;
            slots->within = 0;
        } else {
            return slots->base + type->runs[slots->run].offset + slots->within++ * CLR_WORD;
        }
    }
    return 0;
}

// From what the object held during the pause: its edges are its set bits, in order.
static uint64_t slot_by_mask(const struct lookup *lookup, const struct graph *graph, uint32_t from,
                             uint32_t to, const struct clr_type *type)
{
    uint32_t mask = lookup->masks[from], edge = graph->first_edge[from];
    uint32_t end = graph->first_edge[from + 1];
    if (end - edge < (uint32_t)__builtin_popcount(mask))
        return 0; // one led to no object
    struct slots slots = slots_of(type, graph_size(graph, from));
    for (uint64_t offset; mask && (offset = next_slot(&slots)); mask >>= 1)
        if (mask & 1 && graph->edges[edge++] == to)
            return offset;
    return 0;
}

static uint64_t word_in(struct lookup *lookup, uint64_t address)
{
    uint64_t word = 0;
    const uint8_t *bytes = clr_window_at(&lookup->window, address, sizeof word);
    if (bytes)
        memcpy(&word, bytes, sizeof word);
    return word;
}

static uint64_t slot_by_value(struct lookup *lookup, const struct graph *graph, uint32_t from,
                              uint32_t to, const struct clr_type *type)
{
    uint64_t object = graph->address[from], offset;
    if (clr_strip_marks(word_in(lookup, object)) != type->address)
        return 0;
    struct slots slots = slots_of(type, graph_size(graph, from));
    while ((offset = next_slot(&slots)) && word_in(lookup, object + offset) != graph->address[to]) {
    }
    return offset;
}

static bool field_name(void *context, const struct graph *graph, uint32_t from, uint32_t to,
                       struct buffer *out)
{
    struct lookup *lookup = context;
    struct clr_type *type = clr_type_named(lookup->clr, graph_type_of(graph, from)->handle);
    if (!type)
        return false;
    uint64_t offset = lookup->masks ? slot_by_mask(lookup, graph, from, to, type) : 0;
    if (!offset)
        offset = slot_by_value(lookup, graph, from, to, type);
    return offset && clr_slot_name(lookup->clr, type, offset, out);
}

// A string that has moved since the pause is left out: another object lies there now.
static bool string_text(void *context, const struct graph *graph, uint32_t object,
                        struct buffer *out)
{
    struct lookup *lookup = context;
    uint64_t address = graph->address[object];
    const struct clr_type *type = clr_type_at(lookup->clr, lookup->clr->globals.string);
    if (!type || clr_strip_marks(word_in(lookup, address)) != type->address)
        return false;
    uint32_t left = (uint32_t)word_in(lookup, address + CLR_LENGTH_AT);
    if (clr_size_of(type, left) != graph_size(graph, object))
        return false;
    for (address += CLR_LETTERS_AT; left;) {
        uint32_t count = MIN(left, STRING_PIECE);
        const void *units = clr_window_at(&lookup->window, address, count * sizeof(uint16_t));
        if (!units)
            return false;
        utf16_append(out, units, count);
        address += count * sizeof(uint16_t);
        left -= count;
    }
    return true;
}

// The type of an object that has not moved since the pause, or NULL.
static struct clr_type *type_in_place(struct clr *clr, const struct graph *graph, uint32_t object)
{
    struct clr_type *type = clr_type_of(clr, graph->address[object]);
    return type && type->address == graph_type_of(graph, object)->handle ? type : NULL;
}

static bool number(void *context, const struct graph *graph, uint32_t object, const char *field,
                   int64_t *out)
{
    struct lookup *lookup = context;
    return type_in_place(lookup->clr, graph, object) &&
           clr_field_integer(lookup->clr, graph->address[object], field, out);
}

struct collection {
    const char *prefix, *count;
    // Its array is replaced by one of twice the size. So one that is much less than half full was
    // made that large on purpose, and filling it takes no more memory.
    bool doubles;
};

static const struct collection collections[] = {
    {"System.Collections.Generic.Dictionary<", "_count", true},
    {"System.Collections.Generic.HashSet<", "_count", true},
    {"System.Collections.Generic.", "_size", true},
    {"System.Collections.ArrayList", "_size", true},
    {"System.IO.MemoryStream", "_length", true},
    {"System.Buffers.ArrayBufferWriter<", "_index", true},
    {"System.Collections.Concurrent.ConcurrentQueueSegment<", "_headAndTail.Tail", false},
};

static uint64_t bytes_in_use(void *context, const struct graph *graph, uint32_t holder,
                             uint32_t array)
{
    struct clr *clr = ((struct lookup *)context)->clr;
    const struct collection *kind = collections, *end = kind + COUNT_OF(collections);
    while (kind < end && !string_starts(graph_type_of(graph, holder)->name, kind->prefix))
        kind++;
    const struct clr_type *type = clr_type_at(clr, graph_type_of(graph, array)->handle);
    uint64_t size = graph_size(graph, array);
    int64_t count, head = 0;
    if (kind == end || !type || !number(context, graph, holder, kind->count, &count))
        return size;
    // A queue's segment is a ring, and its positions only ever rise.
    if (!kind->doubles && !number(context, graph, holder, "_headAndTail.Head", &head))
        return size;
    uint64_t used = clr_size_of(type, (uint32_t)(count - head));
    return MIN(size, MAX(used, kind->doubles ? size / 5 * 2 : 0));
}

static void lookup_close(void *context)
{
    struct lookup *lookup = context;
    clr_window_deinit(&lookup->window);
    free(lookup->masks);
    free(lookup);
}

struct graph_lookup clr_lookup_create(struct clr *clr, struct clr_walk *walk)
{
    struct lookup *lookup = xmalloc(sizeof *lookup);
    *lookup = (struct lookup){clr, TAKE(walk->masks.items), {.clr = clr}};
    return (struct graph_lookup){lookup, field_name,   string_text,
                                 number, bytes_in_use, lookup_close};
}
