// TTD.Data.Heap.
#include <inttypes.h>

#include "query/ttd/heap_calls.h"
#include "query/ttd/objects.h"
#include "replay/position_text.h"

static const char *const actions[] = {"Alloc", "ReAlloc", "Free"};

enum {
    ZERO_MEMORY = 8 // as Windows numbers it
};

enum {
    HEAP_ACTION,
    HEAP_ADDRESS,
    HEAP_PREVIOUS,
    HEAP_SIZE,
    HEAP_FUNCTION,
    HEAP_RESULT,
    HEAP_RETURN_ADDRESS,
    HEAP_PARAMETERS,
    HEAP_HEAP,
    HEAP_FLAGS,
    HEAP_ROW,
};

static struct value *heap_get(struct query *query, struct value *self, unsigned member)
{
    const struct heap_call *call = VALUE_DATA(struct heap_call, self);
    struct value *value;
    switch (member) {
    case HEAP_ACTION:
        return value_string(query, actions[call->action]);
    case HEAP_ADDRESS:
        return value_address(query, call->address);
    case HEAP_PREVIOUS:
        return call->action == HEAP_REALLOC ? value_address(query, call->previous)
                                            : value_null(query);
    case HEAP_SIZE:
        return call->action == HEAP_FREE ? value_null(query)
                                         : value_unsigned(query, call->size, INTEGER_DECIMAL);
    case HEAP_FUNCTION:
        return value_string(query, call->function);
    case HEAP_RESULT:
        return value_signed(query, position_compare(call->end, POSITION_END) &&
                                       (call->address || !call->size));
    case HEAP_RETURN_ADDRESS:
        return value_address(query, call->return_address);
    case HEAP_HEAP: // malloc takes no handle
        return value_address(query, 0);
    case HEAP_FLAGS:
        return value_unsigned(query, string_equal(call->function, "calloc") ? ZERO_MEMORY : 0,
                              INTEGER_HEX);
    case HEAP_PARAMETERS:
        value = value_list(query);
        for (size_t i = 0; i < COUNT_OF(call->arguments); i++)
            value_hold(value, ttd_raw(query, call->arguments[i], call->start));
        return value;
    default:
        return row_member(query, member - HEAP_ROW, call->start, call->end);
    }
}

static void heap_summarise(struct query *query, struct value *self, struct buffer *out)
{
    (void)query;
    const struct heap_call *call = VALUE_DATA(struct heap_call, self);
    buffer_printf(out, "%s %s 0x%" PRIx64, position_format(call->start).text, actions[call->action],
                  call->address);
    if (call->action != HEAP_FREE)
        buffer_printf(out, ", %" PRIu64 " bytes", call->size);
    if (call->previous)
        buffer_printf(out, ", from 0x%" PRIx64, call->previous);
}

static const struct value_class heap_call_class = {
    .name = "a heap operation",
    .members = NAMES("Action", "Address", "PreviousAddress", "Size", "Function", "Result",
                     "ReturnAddress", "Parameters", "Heap", "Flags", ROW_NAMES),
    .get = heap_get,
    .minor = 1 << HEAP_RESULT | 1 << HEAP_PARAMETERS | 1 << HEAP_HEAP | 1 << HEAP_FLAGS |
             ROW_MINOR << HEAP_ROW,
    .costly = ROW_COSTLY << HEAP_ROW,
    .summarise = heap_summarise,
};

struct giver {
    struct query *query;
    struct sink *sink;
};

static bool give_call(const struct heap_call *call, void *context)
{
    const struct giver *giver = context;
    POOL_SCOPE(giver->query);
    return sink_give(giver->query, giver->sink,
                     value_new(giver->query, &heap_call_class, call, sizeof *call));
}

static void produce_heap(struct query *query, struct value *self, struct sink *sink)
{
    (void)self;
    struct heap_listener listener = {&(struct giver){query, sink}, .ends = give_call};
    bool found;
    if (query_check(query,
                    heap_calls_scan(travel_of(query), (struct position){0}, &listener, &found)) &&
        !found)
        query_note(query, "no module has a symbol for malloc: the program is stripped and static, "
                          "or has an allocator of its own");
}

static void heap_each(struct query *query, struct value *self, struct sink *sink)
{
    ttd_each_cached(query, "Heap", self, sink, produce_heap);
}

struct value *ttd_heap(const struct invocation *call)
{
    static const struct value_class heap_class = {.name = "a sequence", .each = heap_each};
    return value_new(call->query, &heap_class, NULL, 0);
}
