// VariableHistory: looks at a frame's variables before each instruction of its own function, from
// the call to the return.
#include <string.h>

#include "query/process.h"
#include "query/ttd/objects.h"

enum {
    MOST_INSTRUCTIONS = 50000,
    MOST_BYTES_COMPARED = 4096,
};

struct followed {
    uint64_t identity;
    struct value *values; // a list of {Value, Range}
    uint64_t checksum;
    struct position since;
};

struct activation {
    int64_t thread_id;
    uint64_t start, end; // of the function's code
    uint64_t cfa, return_address;
    const char *function; // of the frame, which may be inlined
    uint32_t first_line;
    VEC(struct followed) followed;
    struct value *variables;
    uint64_t looks;
    bool is_past_prologue;
};

static bool is_entry(const struct hit *hit, void *context)
{
    const struct activation *activation = context;
    return hit->thread_id == activation->thread_id && hit->sp + 8 == activation->cfa;
}

static bool is_own_thread(const struct hit *hit, void *context)
{
    return hit->thread_id == ((const struct activation *)context)->thread_id;
}

static bool describe(struct query *query, const struct scope *scope, struct activation *out)
{
    struct stack stack = unwind_thread(scope->unwinder, scope->thread);
    size_t outer = scope->frame;
    while (outer < stack.count && stack.frames[outer].inlined)
        outer++;
    struct registers registers;
    if (outer + 1 >= stack.count ||
        !unwind_frame_registers(scope->unwinder, &scope->thread->registers, outer, &registers,
                                &out->cfa) ||
        !out->cfa ||
        !symbols_function_range(query->scene.symbols,
                                stack.frames[outer].address -
                                    (stack.frames[outer].trust != TRUST_REGISTERS),
                                &out->start, &out->end))
        return query_fault(query, "this frame's function or its caller is not known");
    const struct frame *entry;
    size_t count = symbols_frames_at(query->scene.symbols, out->start, false, &entry);
    out->first_line = entry[count - 1].line;
    out->thread_id = scope->thread->id;
    out->return_address = stack.frames[outer + 1].address;
    out->function = query_intern(query, stack.frames[scope->frame].function);
    return true;
}

static struct followed *follow(struct query *query, struct activation *activation,
                               const struct variable *variable)
{
    vec_each (known, &activation->followed)
        if (known->identity == variable->identity)
            return known;
    struct value *values = value_list(query), *record = value_record(query, &record_class);
    record_add(record, "Name", value_string(query, variable->name));
    record_add(record, "Type", value_string(query, variable->type->name));
    record_add(activation->variables, variable->name, record_add(record, "Values", values));
    return vec_push(&activation->followed, {.identity = variable->identity, .values = values});
}

static void observe(struct query *query, struct activation *activation,
                    const struct variable *variable, struct position position)
{
    struct followed *followed = follow(query, activation, variable);
    struct native native = {variable->type, variable->place, .moment = {true, position}};
    uint8_t bytes[MOST_BYTES_COMPARED];
    size_t size = MIN(type_plain(variable->type)->size, sizeof bytes);
    if (!native.place.in_memory) {
        size = MIN(size, PLACE_BYTES);
        if (!native.place.known)
            return;
        memcpy(bytes, native.place.bytes, size);
    } else if (!activation->is_past_prologue ||
               !target_read(travel_of(query)->visit.target, native.place.address, bytes, size)) {
        return;
    } else if (size <= 16 && type_plain(variable->type)->kind != TYPE_ARRAY) { // spares a seek
        native.place = (struct place){.known = ((uint64_t)1 << size) - 1};
        memcpy(native.place.bytes, bytes, size);
    }
    uint64_t checksum = hash_bytes(bytes, size);
    struct value *values = followed->values;
    if (!values->held.count || checksum != followed->checksum) {
        struct value *record = value_record(query, &record_class);
        record_add(record, "Value", native_new(query, native));
        value_hold(values, record_add(record, "Range", value_null(query)));
        followed->since = position;
        followed->checksum = checksum;
    }
    value_replace(*vec_last(&values->held), 1, ttd_range(query, followed->since, position));
}

static bool look(struct query *query, struct activation *activation, struct position position)
{
    POOL_SCOPE(query);
    struct travel *travel = travel_of(query);
    EXCURSION(travel);
    NEED(query_goes_on(query) && query_check(query, travel_visit(travel, position)));
    struct scope scope = travel_running_scope(travel);
    struct registers registers;
    uint64_t cfa;
    if (!scope.thread ||
        !unwind_frame_registers(scope.unwinder, &scope.thread->registers, 0, &registers, &cfa) ||
        cfa != activation->cfa) // a deeper call of the same function
        return true;
    const struct frame *frames;
    size_t count =
        symbols_frames_at(travel->visit.symbols, registers.value[X64_RIP], false, &frames);
    // Until then, a variable's place in the frame holds whatever was there before.
    activation->is_past_prologue |= frames[count - 1].line != activation->first_line;
    while (scope.frame < count && !string_equal(frames[scope.frame].function, activation->function))
        scope.frame++;
    DEFER(vec_deinit) variable_vec variables = {0};
    if (scope.frame < count)
        variables_of_frame(travel->visit.variables, &scope, &variables);
    vec_each (variable, &variables)
        observe(query, activation, variable, position);
    return true;
}

static bool follow_activation(struct query *query, struct activation *activation)
{
    struct timeline *timeline = travel_of(query)->timeline;
    struct watch watches[] = {
        {activation->start, activation->start + 1, ACCESS_EXECUTE},
        {activation->start, activation->end, ACCESS_EXECUTE},
        {activation->return_address, activation->return_address + 1, ACCESS_EXECUTE},
    };
    struct search search = {watches, 1, .accept = is_entry, .context = activation};
    struct whole_hit entry;
    NEED(query_check(query, timeline_find(timeline, &search, (struct position){0},
                                          position_after(timeline->position), true, &entry)));
    activation->is_past_prologue = !entry.hit.kind; // it was called before the recording began
    search = (struct search){watches + 1, 2, .accept = is_own_thread, .context = activation};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    NEED(
        query_check(query, timeline_scan(timeline, &search,
                                         entry.hit.kind ? entry.hit.position : (struct position){0},
                                         POSITION_END, &scan)));
    for (const struct hit *hit; query_check(query, scan_next(scan, &hit)) && hit;) {
        if (hit->sp >= activation->cfa)
            break;
        if (activation->looks++ == MOST_INSTRUCTIONS) {
            query_note(query,
                       "the history stops after the function's first %d instructions; "
                       "Memory(&variable, \"w\") has no such limit",
                       MOST_INSTRUCTIONS);
            break;
        }
        NEED(look(query, activation, hit->position));
    }
    return !query->error;
}

struct value *ttd_variable_history(const struct invocation *call)
{
    struct query *query = call->query;
    struct scope scope;
    struct activation activation = {.variables = value_record(query, &named_list_class)};
    NEED(process_scope_of(query, call->self->held.items[0], &scope) &&
         process_variables(query, scope, LOCALS) && describe(query, &scope, &activation));
    bool done = follow_activation(query, &activation);
    vec_deinit(&activation.followed);
    return done ? record_add(value_record(query, &record_class), "Variables", activation.variables)
                : NULL;
}
