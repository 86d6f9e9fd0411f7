// The searches from the current position: Prev and Next MemoryAccess, ModuleAccess, RegisterWrite.
#include <string.h>

#include "query/process.h"
#include "query/ttd/objects.h"

typedef VEC(struct watch) watch_vec;

static struct value *not_found(const struct invocation *call)
{
    NEED(!call->query->error);
    query_note(call->query, "%s found nothing before the %s of the recording", call->method->name,
               call->method->variant ? "start" : "end");
    return value_null(call->query);
}

static struct value *finding(struct query *query, struct position position)
{
    struct value *record = value_record(query, &record_class);
    record_add(record, "Position", value_position(query, position));
    record_add(record, "OriginalPosition",
               value_position(query, travel_of(query)->timeline->position));
    record_add(record, "ThreadId", row_member(query, ROW_THREAD, position, position));
    return record_add(record, "UniqueThreadId",
                      row_member(query, ROW_UNIQUE_THREAD, position, position));
}

struct value *ttd_find_access(const struct invocation *call)
{
    struct query *query = call->query;
    unsigned access;
    NEED(ttd_access(query, NEED(value_to_text(query, call->arguments[0])), &access));
    DEFER(vec_deinit) watch_vec watches = {0};
    for (size_t i = 1; i < call->count; i += 2) {
        const struct type *object = native_pointee(call->arguments[i]);
        uint64_t address, size = object ? MAX(type_plain(object)->size, 1) : 1;
        NEED(value_to_bits(query, call->arguments[i], &address));
        NEED(i + 1 == call->count || value_to_bits(query, call->arguments[i + 1], &size));
        if (address + size <= address)
            return query_mistake(query, "the size must be above zero, and fit the address space");
        vec_push(&watches, {address, address + size, access});
    }
    struct whole_hit whole;
    struct search search = {.watches = watches.items, .watch_count = watches.count};
    struct timeline *timeline = travel_of(query)->timeline;
    bool backwards = call->method->variant;
    if (!query_check(
            query,
            timeline_find(timeline, &search,
                          backwards ? (struct position){0} : position_after(timeline->position),
                          backwards ? timeline->position : POSITION_END, backwards, &whole)) ||
        !whole.hit.kind)
        return not_found(call);
    struct hit hit = whole.hit;
    bool executes = hit.kind == HIT_INSTRUCTION;
    if (!(access & (ACCESS_WRITE | ACCESS_CHANGE))) {
        hit.access = ACCESS_READ;
        hit.value = hit.old_value;
    }
    struct value *record = finding(query, hit.position);
    record_add(record, "AccessType", value_string(query, ttd_access_name(&hit)));
    record_add(record, "IP", value_address(query, hit.pc));
    record_add(record, "Address", value_address(query, executes ? hit.pc : hit.address));
    record_add(record, "Size", value_signed(query, (int64_t)hit.size));
    return record_add(record, "Value",
                      executes ? value_null(query) : ttd_raw(query, hit.value, hit.position));
}
