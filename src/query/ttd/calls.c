// TTD.Calls. A row is given as soon as its call begins. Its end is looked for only when asked,
// by reading ahead, so that counting needs no memory even under a call that never returns.
#include <inttypes.h>
#include <string.h>

#include "base/strings.h"
#include "query/ttd/functions.h"
#include "query/ttd/objects.h"

enum {
    MOST_READ_AHEAD = 200000, // calls; beyond that, a return gets a search of its own
};

// The registers that carry arguments and results.
struct carried {
    uint64_t general[X64_R9 + 1]; // by DWARF number
    uint64_t vector[8];           // their low halves
};

struct call {
    struct traced_function *function;
    const char *name;
    struct position start, end; // the end is POSITION_END until it is known to have returned
    uint64_t return_address;
    struct carried in;
    uint64_t rax, rdx, xmm0, xmm1;
    struct stream *stream; // that is looking for its return; or NULL
    bool is_settled;
};

struct stream {
    const struct function_set *set;
    struct scan *scan;
    struct map open;    // call's number -> row
    struct map looping; // stack pointer -> number, for functions that jump to their own start
    VEC(struct value *) ahead;
    size_t given; // of those
    bool is_over;
};

static const struct value_class call_class;

static struct call *call_of(struct value *row)
{
    return VALUE_DATA(struct call, row);
}

static void settle(struct call *call, const struct hit *back)
{
    call->is_settled = true;
    call->stream = NULL;
    if (!back)
        return;
    const struct hit_state *state = hit_state(back);
    call->end = back->position;
    call->rax = state->cpu.gpr[RAX];
    call->rdx = state->cpu.gpr[RDX];
    call->xmm0 = state->xmm[0][0];
    call->xmm1 = state->xmm[1][0];
}

// The scan gives each round of such a loop a new number, which the open row takes over.
static bool goes_round(struct stream *stream, const struct traced_function *function,
                       const struct hit *hit)
{
    union map_value *last = map_slot(&stream->looping, hit->sp);
    uint64_t number = last->number;
    struct value *row = map_get(&stream->open, number);
    last->number = hit->call;
    if (!row || call_of(row)->function != function || call_of(row)->return_address != hit->address)
        return false;
    map_remove(&stream->open, number);
    map_slot(&stream->open, hit->call)->pointer = row;
    return true;
}

static void begin_call(struct query *query, struct stream *stream, const struct hit *hit)
{
    POOL_SCOPE(query);
    const struct watched_function *watched = function_set_find(stream->set, hit);
    if (!watched || (function_loops_to_entry(travel_of(query), watched->function) &&
                     goes_round(stream, watched->function, hit)))
        return;
    struct call call = {watched->function, watched->full_name, hit->position,
                        POSITION_END,      hit->address,       .stream = stream};
    struct registers registers = {0};
    registers_from_cpu(&hit_state(hit)->cpu, &registers);
    memcpy(call.in.general, registers.value, sizeof call.in.general);
    for (size_t i = 0; i < COUNT_OF(call.in.vector); i++)
        call.in.vector[i] = hit_state(hit)->xmm[i][0];
    struct value *row = value_new(query, &call_class, &call, sizeof call);
    row->references += 2;
    map_slot(&stream->open, hit->call)->pointer = row;
    vec_push(&stream->ahead, row);
}

// Takes one hit. False at the end.
static bool advance(struct query *query, struct stream *stream)
{
    const struct hit *hit;
    NEED(!stream->is_over && query_check(query, scan_next(stream->scan, &hit)));
    stream->is_over = !hit;
    struct value *row = hit && hit->kind == HIT_RETURN ? map_get(&stream->open, hit->call) : NULL;
    if (row) {
        settle(call_of(row), hit);
        map_remove(&stream->open, hit->call);
        value_release(row);
    } else if (hit && hit->kind == HIT_CALL) {
        begin_call(query, stream, hit);
    }
    return !stream->is_over;
}

static void stream_deinit(struct stream *stream)
{
    scan_destroy(stream->scan);
    map_each (entry, &stream->open) {
        struct call *call = call_of(entry->value.pointer);
        call->stream = NULL;
        call->is_settled |= stream->is_over;
        value_release(entry->value.pointer);
    }
    for (size_t i = stream->given; i < stream->ahead.count; i++)
        value_release(stream->ahead.items[i]);
    map_deinit(&stream->open);
    map_deinit(&stream->looping);
    vec_deinit(&stream->ahead);
}

static struct error *search_for_return(struct travel *travel, struct call *call)
{
    struct search search = {.functions = &call->function->address, .function_count = 1};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    TRY(timeline_scan(travel->timeline, &search, call->start, POSITION_END, &scan));
    for (uint64_t number = 1;;) {
        const struct hit *hit;
        TRY(scan_next(scan, &hit));
        if (!hit || (hit->kind == HIT_RETURN && hit->call == number)) {
            settle(call, hit);
            return NULL;
        }
        if (call->function->has_loop && hit->kind == HIT_CALL &&
            hit->sp == call->in.general[X64_RSP] && hit->address == call->return_address)
            number = hit->call;
    }
}

static bool find_end(struct query *query, struct call *call)
{
    struct stream *stream = call->stream;
    while (stream && !call->is_settled && stream->ahead.count - stream->given < MOST_READ_AHEAD)
        if (!advance(query, stream))
            call->is_settled = NEED(!query->error);
    return call->is_settled || query_check(query, search_for_return(travel_of(query), call));
}

static struct value *passed(struct query *query, const struct passing *passing,
                            const struct carried *registers, struct position position)
{
    struct native native = {passing->by_address ? type_pointer_to(passing->type) : passing->type,
                            passing->constant, .moment = {true, position}};
    if (passing->how == PASSED_ON_STACK)
        native.place = (struct place){.in_memory = true,
                                      .address = registers->general[X64_RSP] + passing->offset};
    for (size_t i = 0; i < 2 && passing->how == PASSED_IN_REGISTERS; i++) {
        unsigned number = passing->registers[i], vector = number - DWARF_XMM0;
        const uint64_t *word = number <= X64_R9                       ? &registers->general[number]
                               : vector < COUNT_OF(registers->vector) ? &registers->vector[vector]
                                                                      : NULL;
        if (word)
            memcpy(native.place.bytes + 8 * i, word, 8);
        native.place.known |= (uint64_t)(word || number == UNUSED_WORD ? 0xff : 0) << 8 * i;
    }
    struct value *value = native_new(query, native);
    return passing->by_address ? query_catch(query, native_dereference(query, value)) : value;
}

static struct value *parameters_of(struct query *query, const struct call *call)
{
    const struct signature *signature = function_signature(travel_of(query), call->function);
    struct value *list = value_record(query, &named_list_class);
    if (signature)
        vec_each (parameter, &signature->parameters)
            record_add(list, parameter->name,
                       NEED(passed(query, parameter, &call->in, call->start)));
    for (size_t i = signature ? signature->general_used : 0;
         i < COUNT_OF(general_arguments) && (!signature || signature->is_variadic); i++)
        record_add(list, NULL, ttd_raw(query, call->in.general[general_arguments[i]], call->start));
    return list;
}

static struct value *result_of(struct query *query, struct call *call)
{
    NEED(find_end(query, call));
    const struct signature *signature = function_signature(travel_of(query), call->function);
    const struct type *type = signature ? signature->result.type : NULL;
    if (!position_compare(call->end, POSITION_END) || (type && type_plain(type)->kind == TYPE_VOID))
        return value_null(query);
    struct carried out = {{[X64_RAX] = call->rax, [X64_RDX] = call->rdx}, {call->xmm0, call->xmm1}};
    return type ? passed(query, &signature->result, &out, call->end)
                : ttd_raw(query, call->rax, call->end);
}

enum {
    CALL_EVENT_TYPE,
    CALL_FUNCTION,
    CALL_PARAMETERS,
    CALL_RESULT,
    CALL_ADDRESS,
    CALL_RETURN_ADDRESS,
    CALL_ROW,
};

static struct value *call_get(struct query *query, struct value *self, unsigned member)
{
    struct call *call = call_of(self);
    switch (member) {
    case CALL_EVENT_TYPE:
        return value_string(query, "Call");
    case CALL_FUNCTION:
        return value_string(query, call->name);
    case CALL_PARAMETERS:
        return parameters_of(query, call);
    case CALL_RESULT:
        return result_of(query, call);
    case CALL_ADDRESS:
        return value_address(query, call->function->address);
    case CALL_RETURN_ADDRESS:
        return value_address(query, call->return_address);
    case CALL_ROW + ROW_END:
    case CALL_ROW + ROW_SYSTEM_END:
        NEED(find_end(query, call));
    }
    return row_member(query, member - CALL_ROW, call->start, call->end);
}

// "1A0:12F libc!malloc(bytes=16) = 0x1000"
static void call_summarise(struct query *query, struct value *self, struct buffer *out)
{
    static const struct value_format plain;
    struct call *call = call_of(self);
    struct value *result = result_of(query, call), *parameters = parameters_of(query, call);
    if (!result || !parameters)
        return;
    value_summarise(query, value_position(query, call->start), &plain, out);
    buffer_printf(out, " %s", call->name);
    size_t start = out->size;
    value_summarise(query, parameters, &plain, out);
    if (out->size > start) {
        out->data[start] = '(';
        out->data[out->size - 1] = ')';
    }
    if (result->class != &null_class) {
        buffer_puts(out, " = ");
        value_summarise(query, result, &plain, out);
    } else if (!position_compare(call->end, POSITION_END)) {
        buffer_puts(out, " did not return");
    }
}

static const struct value_class call_class = {
    .name = "a call",
    .members = NAMES("EventType", "Function", "Parameters", "ReturnValue", "FunctionAddress",
                     "ReturnAddress", ROW_NAMES),
    .get = call_get,
    .minor = 1 << CALL_EVENT_TYPE | 1 << CALL_ADDRESS | ROW_MINOR << CALL_ROW,
    .costly = ROW_COSTLY << CALL_ROW,
    .summarise = call_summarise,
};

struct calls {
    struct function_set set;
    const char *asked; // the arguments
};

static void produce_calls(struct query *query, struct value *self, struct sink *sink)
{
    const struct function_set *set = &VALUE_DATA(struct calls, self)->set;
    struct search search = {.functions = set->addresses.items,
                            .function_count = set->addresses.count};
    DEFER(stream_deinit) struct stream stream = {.set = set};
    if (!query_check(query, timeline_scan(travel_of(query)->timeline, &search, (struct position){0},
                                          POSITION_END, &stream.scan)))
        return;
    while (stream.given < stream.ahead.count || advance(query, &stream)) {
        if (stream.given == stream.ahead.count)
            continue;
        POOL_SCOPE(query);
        struct value *row = value_adopt(query, stream.ahead.items[stream.given++]);
        value_release(row);
        if (stream.given * 2 >= stream.ahead.count) {
            stream.ahead.count -= stream.given;
            memmove(stream.ahead.items, stream.ahead.items + stream.given,
                    stream.ahead.count * sizeof *stream.ahead.items);
            stream.given = 0;
        }
        if (!sink_give(query, sink, row))
            break;
    }
}

struct witness {
    struct sink sink, *next;
    bool saw_any;
};

static bool witness_row(struct query *query, struct sink *sink, struct value *row)
{
    struct witness *witness = CONTAINER_OF(sink, struct witness, sink);
    witness->saw_any = true;
    return sink_give(query, witness->next, row);
}

static void calls_each(struct query *query, struct value *self, struct sink *sink)
{
    const struct calls *calls = VALUE_DATA(struct calls, self);
    struct witness witness = {{.take = witness_row}, sink, false};
    SCOPED(free) char *key = xasprintf("Calls %s", calls->asked);
    size_t count = calls->set.functions.count + calls->set.unbound;
    if (calls->set.functions.count)
        ttd_each_cached(query, key, self, &witness.sink, produce_calls);
    if (count && !witness.saw_any && !query->error)
        query_note(query, "%s matches %zu function%s never called in this recording", calls->asked,
                   count, count == 1 ? ", which was" : "s, which were");
}

static void calls_deinit(struct value *self)
{
    function_set_deinit(&VALUE_DATA(struct calls, self)->set);
}

static bool add_pattern(struct query *query, struct function_set *set, const char *pattern)
{
    struct travel *travel = travel_of(query);
    DEFER(function_set_deinit) struct function_set own = {0};
    NEED(query_check(query, function_set_add(&own, travel, pattern)) &&
         query_check(query, function_set_add(set, travel, pattern)));
    DEFER(buffer_deinit) struct buffer why = {0};
    size_t inlined = functions_count_inlined(travel, pattern, &own);
    if (!own.functions.count && !own.unbound)
        functions_explain_absence(travel, pattern, &why);
    else if (inlined)
        buffer_printf(&why, "%s is also inlined in %zu place%s, and those uses are not calls",
                      pattern, inlined, plural(inlined));
    if (why.size)
        query_note(query, "%s", why.data);
    return true;
}

struct value *ttd_calls(const struct invocation *call)
{
    static const struct value_class calls_class = {
        .name = "a sequence", .each = calls_each, .deinit = calls_deinit};
    struct query *query = call->query;
    struct value *self = value_new(query, &calls_class, NULL, sizeof(struct calls));
    struct calls *calls = VALUE_DATA(struct calls, self);
    DEFER(buffer_deinit) struct buffer asked = {0};
    for (size_t i = 0; i < call->count; i++) {
        struct value *argument = call->arguments[i];
        uint64_t address;
        buffer_puts(&asked, i ? ", " : "");
        if (argument->class == &string_class) {
            NEED(add_pattern(query, &calls->set, argument->data));
            buffer_puts(&asked, argument->data);
        } else {
            NEED(value_to_bits(query, argument, &address));
            function_set_add_address(&calls->set, travel_of(query), address);
            buffer_printf(&asked, "0x%" PRIx64, address);
        }
    }
    calls->asked = query_intern(query, buffer_text(&asked));
    return self;
}
