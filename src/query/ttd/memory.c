// TTD.Memory and MemoryForPositionRange.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "query/ttd/objects.h"
#include "replay/nearest.h"
#include "replay/position_text.h"

bool ttd_access(struct query *query, const char *mask, unsigned *out)
{
    static const char letters[] = "rwec"; // in the order of enum access
    *out = 0;
    for (const char *at = mask; *at || !*out; at++) {
        const char *letter =
            *at ? strchr(letters, *at == 'x' ? 'e' : tolower((unsigned char)*at)) : NULL;
        if (!letter) {
            query_mistake(query, "'%s' is not an access mask", mask);
            return query_remedy(query, "use r (read), w (write), e (execute) and c (change)");
        }
        *out |= 1U << (letter - letters);
    }
    return true;
}

const char *ttd_access_name(const struct hit *hit)
{
    return hit->kind == HIT_INSTRUCTION ? "Execute" : hit->access & ACCESS_WRITE ? "Write" : "Read";
}

enum {
    ACCESS_EVENT_TYPE,
    ACCESS_TYPE,
    ACCESS_IP,
    ACCESS_ADDRESS,
    ACCESS_SIZE,
    ACCESS_VALUE,
    ACCESS_OLD_VALUE,
    ACCESS_SOURCE,
    ACCESS_ROW,
};

static struct value *instruction_bytes(struct query *query, const struct hit *hit)
{
    uint64_t bytes = 0;
    native_read_memory(query, (struct moment){true, hit->position}, hit->pc, &bytes,
                       MIN(hit->size, sizeof bytes));
    return query->error ? NULL : value_unsigned(query, bytes, INTEGER_HEX);
}

static struct value *access_get(struct query *query, struct value *self, unsigned member)
{
    const struct hit *hit = VALUE_DATA(struct hit, self);
    bool executes = hit->kind == HIT_INSTRUCTION;
    switch (member) {
    case ACCESS_EVENT_TYPE:
        return value_string(query, "MemoryAccess");
    case ACCESS_TYPE:
        return value_string(query, ttd_access_name(hit));
    case ACCESS_IP:
        return value_address(query, hit->pc);
    case ACCESS_ADDRESS:
        return value_address(query, executes ? hit->pc : hit->address);
    case ACCESS_SIZE:
        return value_signed(query, (int64_t)hit->size);
    case ACCESS_VALUE:
        return executes ? instruction_bytes(query, hit) : ttd_raw(query, hit->value, hit->position);
    case ACCESS_OLD_VALUE:
        return !executes && hit->access & ACCESS_WRITE
                   ? ttd_raw(query, hit->old_value, hit->position)
                   : value_null(query);
    case ACCESS_SOURCE:
        return value_string(query, hit->kind == HIT_MAPPED          ? "Mapping"
                                   : hit->kind != HIT_WRITTEN       ? "Program"
                                   : hit->source == WRITE_BY_OTHERS ? "OtherProcess"
                                                                    : "Kernel");
    default:
        return row_member(query, member - ACCESS_ROW, hit->position, hit->position);
    }
}

static void access_summarise(struct query *query, struct value *self, struct buffer *out)
{
    const struct hit *hit = VALUE_DATA(struct hit, self);
    buffer_printf(out, "%s %s", position_format(hit->position).text, ttd_access_name(hit));
    if (hit->kind != HIT_INSTRUCTION)
        buffer_printf(out, " of %" PRIu64 " at 0x%" PRIx64 ": 0x%" PRIx64, hit->size, hit->address,
                      hit->value);
    if (hit->kind != HIT_INSTRUCTION && hit->access & ACCESS_WRITE)
        buffer_printf(out, " over 0x%" PRIx64, hit->old_value);
    struct travel *travel = travel_of(query);
    const struct history_module *module =
        history_module_at(travel->history, hit->pc, hit->position.sequence);
    const struct frame *frames = NULL;
    if (module)
        symbols_frames_at(travel_module(travel, module)->symbols, hit->pc, false, &frames);
    if (hit->kind == HIT_WRITTEN || hit->kind == HIT_MAPPED)
        buffer_puts(out, hit->kind == HIT_WRITTEN && hit->source == WRITE_BY_OTHERS
                             ? ", by another process"
                             : ", by the kernel");
    if (frames && frames->function)
        buffer_printf(out, ", in %s", frames->function);
    else
        buffer_printf(out, ", at 0x%" PRIx64, hit->pc);
    if (frames && frames->file && frames->line)
        buffer_printf(out, " [%s @ %u]", path_basename(frames->file), frames->line);
}

static const struct value_class access_class = {
    .name = "a memory access",
    .members = NAMES("EventType", "AccessType", "IP", "Address", "Size", "Value",
                     "OverwrittenValue", "Source", ROW_NAMES),
    .get = access_get,
    .minor = 1 << ACCESS_EVENT_TYPE | (ROW_MINOR | 1 << ROW_END) << ACCESS_ROW,
    .costly = ROW_COSTLY << ACCESS_ROW,
    .summarise = access_summarise,
};

struct accesses {
    struct watch watch;
    struct position from, to;
};

// An instruction that reads and writes makes a row for each.
static bool give_hit(struct query *query, struct sink *sink, unsigned wanted, struct hit hit)
{
    POOL_SCOPE(query);
    hit.has_state = false;
    if (hit.kind == HIT_INSTRUCTION)
        return hit.faults ||
               sink_give(query, sink, value_new(query, &access_class, &hit, sizeof hit));
    if (hit.kind == HIT_MAPPED) // loading a library does not write to its variables
        wanted &= ACCESS_CHANGE;
    struct hit read = hit;
    read.access = ACCESS_READ;
    read.value = hit.old_value;
    if (hit.access & wanted & ACCESS_READ)
        NEED(sink_give(query, sink, value_new(query, &access_class, &read, sizeof read)));
    return !(hit.access & wanted & (ACCESS_WRITE | ACCESS_CHANGE)) ||
           sink_give(query, sink, value_new(query, &access_class, &hit, sizeof hit));
}

static void produce_accesses(struct query *query, struct value *self, struct sink *sink)
{
    const struct accesses *accesses = VALUE_DATA(struct accesses, self);
    struct search search = {.watches = &accesses->watch, .watch_count = 1};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    if (!query_check(query, timeline_scan(travel_of(query)->timeline, &search, accesses->from,
                                          accesses->to, &scan)))
        return;
    for (const struct hit *hit; query_check(query, scan_next(scan, &hit)) && hit;)
        if (!give_hit(query, sink, accesses->watch.access, *hit))
            break;
}

static void accesses_each(struct query *query, struct value *self, struct sink *sink)
{
    const struct accesses *accesses = VALUE_DATA(struct accesses, self);
    SCOPED(free)
    char *key = xasprintf("Memory %" PRIx64 " %" PRIx64 " %u %s %s", accesses->watch.start,
                          accesses->watch.end, accesses->watch.access,
                          position_format(accesses->from).text, position_format(accesses->to).text);
    ttd_each_cached(query, key, self, sink, produce_accesses);
}

struct value *ttd_memory(const struct invocation *call)
{
    static const struct value_class accesses_class = {.name = "a sequence", .each = accesses_each};
    struct query *query = call->query;
    struct value **arguments = call->arguments;
    size_t count = call->count;
    struct accesses accesses = {.watch.access = ACCESS_READ | ACCESS_WRITE, .to = POSITION_END};
    struct watch *watch = &accesses.watch;
    if (call->method->variant) {
        count -= 2;
        NEED(ttd_position(query, arguments[count], &accesses.from) &&
             ttd_position(query, arguments[count + 1], &accesses.to));
        accesses.to = position_after(accesses.to);
    }
    if (count > 1 && arguments[count - 1]->class == &string_class)
        NEED(ttd_access(query, arguments[--count]->data, &watch->access));
    if (count > 2)
        return query_mistake(query, "expected an access mask such as \"w\", not %s",
                             value_kind(arguments[2]));
    NEED(value_to_bits(query, arguments[0], &watch->start));
    const struct type *object = native_pointee(arguments[0]);
    if (object && type_plain(native_of(arguments[0])->type)->kind == TYPE_ARRAY)
        object = native_of(arguments[0])->type;
    watch->end = watch->start + (object ? type_plain(object)->size : 0);
    NEED(count < 2 || value_to_bits(query, arguments[1], &watch->end));
    if (watch->end <= watch->start) {
        query_mistake(query, "the range from 0x%" PRIx64 " to 0x%" PRIx64 " is empty", watch->start,
                      watch->end);
        return query_remedy(query, "give the address after its last byte, not its size: "
                                   "Memory(&x, &x + 1, \"w\")");
    }
    return value_new(query, &accesses_class, &accesses, sizeof accesses);
}
