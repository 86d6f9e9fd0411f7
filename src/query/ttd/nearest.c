// The searches from the current position: Prev and Next MemoryAccess, ModuleAccess, RegisterWrite.
#include <string.h>

#include "query/process.h"
#include "query/ttd/objects.h"
#include "replay/nearest.h"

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

struct value *ttd_find_module(const struct invocation *call)
{
    struct query *query = call->query;
    struct travel *travel = travel_of(query);
    const struct thread *thread = query_scope(query).thread;
    DEFER(vec_deinit) string_vec patterns = {0};
    for (size_t i = 0; i < call->count; i++) {
        const char *pattern = NEED(value_to_text(query, call->arguments[i]));
        vec_push(&patterns, pattern);
    }
    struct whole_hit whole;
    if (!query_check(query, nearest_module_access(travel->timeline, thread ? thread->id : 0,
                                                  &patterns, call->method->variant, &whole)) ||
        !whole.hit.kind)
        return not_found(call);
    const struct history_module *module =
        history_module_at(travel->history, whole.hit.pc, whole.hit.position.sequence);
    struct value *record = finding(query, whole.hit.position);
    record_add(record, "AccessType", value_string(query, "Execute"));
    record_add(record, "Address", value_address(query, whole.hit.pc));
    return record_add(record, "ModuleName", value_string(query, module ? module->path : NULL));
}

struct value *ttd_find_register(const struct invocation *call)
{
    struct query *query = call->query;
    const char *name = NEED(value_to_text(query, call->arguments[0]));
    struct register_part part;
    if (!register_part_parse(name, strlen(name), &part)) {
        query_mistake(query, "there is no register '%s'", name);
        return query_remedy(query, "name a general register, a part of one, or xmm0 to xmm15");
    }
    struct scope scope;
    uint64_t wanted = 0;
    NEED(process_scope_of(query, call->self->held.items[0], &scope));
    NEED(call->count < 2 || value_to_bits(query, call->arguments[1], &wanted));
    wanted &= UINT64_MAX >> (64 - part.bits);
    struct register_change change;
    if (!query_check(query, nearest_register_change(travel_of(query)->timeline, scope.thread->id,
                                                    part, call->count > 1 ? &wanted : NULL,
                                                    call->method->variant, &change)) ||
        !change.found)
        return not_found(call);
    struct value *record = finding(query, change.position);
    record_add(record, "Register", value_string(query, name));
    record_add(record, "Value", ttd_raw(query, change.value, change.position));
    return record_add(record, "OriginalValue", ttd_raw(query, change.old_value, change.position));
}
