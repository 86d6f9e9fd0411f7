// TTD.Events and TTD.Threads.
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "query/ttd/functions.h"
#include "query/ttd/managed_throws.h"
#include "query/ttd/objects.h"
#include "replay/nearest.h"
#include "replay/position_text.h"
#include "symbols/demangle.h"

enum event_kind { // in their order within one sequence
    MODULE_UNLOADED,
    THREAD_TERMINATED,
    MODULE_LOADED,
    THREAD_CREATED,
    MARKED,
    THROWN,
    THROWN_MANAGED,
    SIGNALLED,
};

struct event {
    enum event_kind kind;
    struct position position; // a signal's steps are found when they are needed
    bool is_final;            // it only marks the end of the recording
    size_t order;
    const struct history_module *module;
    const struct history_thread *thread;
    const struct history_signal *signal;
    const char *label;              // of a mark
    uint64_t pc, object, type_info; // of a throw
    bool is_read;                   // a managed throw is read when it is needed
    const char *type, *message;
};

typedef VEC(struct event) event_vec;

static struct position position_of(const struct trace_history *history, uint64_t sequence)
{
    struct position position = {MAX(sequence, history->first.sequence), 0};
    return position_compare(position, history->last) > 0 ? history->last : position;
}

static struct value *thread_record(struct query *query, const struct history_thread *thread)
{
    const struct trace_history *history = travel_of(query)->history;
    struct value *record = value_record(query, &record_class);
    record_add(record, "UniqueId", value_signed(query, (int64_t)thread->unique));
    record_add(record, "Id", value_signed(query, thread->id));
    record_add(record, "Name", value_string(query, *thread->name ? thread->name : NULL));
    record_add(record, "Lifetime",
               ttd_range(query, position_of(history, thread->created),
                         position_of(history, thread->ended)));
    return record_add(record, "ActiveTime",
                      thread->first_active == NEVER
                          ? value_null(query)
                          : ttd_range(query, position_of(history, thread->first_active),
                                      position_of(history, thread->last_active)));
}

struct value *ttd_threads(struct query *query)
{
    struct value *list = value_list(query);
    vec_each (thread, &travel_of(query)->history->threads)
        value_hold(list, thread_record(query, thread));
    return list;
}

static bool locate(struct query *query, struct event *event)
{
    if (event->kind != SIGNALLED || event->position.steps != UINT64_MAX)
        return true;
    struct position found;
    NEED(query_check(
        query, timeline_last_step(travel_of(query)->timeline, event->position.sequence, &found)));
    event->position = found;
    return true;
}

// From the name in its std::type_info.
static struct value *thrown_type(struct query *query, const struct event *event)
{
    static const char lead[] = "typeinfo name for ";
    struct moment moment = {true, event->position};
    char mangled[512] = "_ZTS";
    uint64_t name;
    if (!event->type_info ||
        native_read_memory(query, moment, event->type_info + 8, &name, 8) != 8 ||
        !native_read_memory(query, moment, name, mangled + 4, sizeof mangled - 5))
        return query->error ? NULL : value_null(query);
    if (mangled[4] == '*') // marks a type that is local to its file
        memmove(mangled + 4, mangled + 5, sizeof mangled - 5);
    DEFER(buffer_deinit) struct buffer text = {0};
    demangle(mangled, &text);
    return value_string(query, string_starts(buffer_text(&text), lead) ? text.data + strlen(lead)
                                                                       : mangled + 4);
}

// What cannot be read is null, and a note says why.
static bool read_managed(struct query *query, struct event *event)
{
    if (event->kind != THROWN_MANAGED || event->is_read)
        return true;
    EXCURSION(travel_of(query));
    struct managed_throw thrown = {0};
    SCOPED(error_free)
    struct error *err = managed_throw_read(travel_of(query), event->position, &thrown);
    if (err && err->number == EINTR)
        return query_check(query, TAKE(err));
    if (err)
        query_note(query, "a managed exception has no name: %s%s%s", err->message,
                   err->remedy ? "; " : "", err->remedy ? err->remedy : "");
    event->is_read = true;
    event->type = thrown.exception.type;
    event->message = thrown.exception.message;
    event->object = thrown.exception.object;
    event->pc = thrown.pc;
    return true;
}

static struct value *signal_name(struct query *query, int number)
{
    const char *known = sigabbrev_np(number);
    SCOPED(free) char *name = known ? xasprintf("SIG%s", known) : xasprintf("SIG%d", number);
    return value_string(query, name);
}

enum {
    EXCEPTION_TYPE,
    EXCEPTION_NAME,
    EXCEPTION_POSITION,
    EXCEPTION_THREAD,
    EXCEPTION_PC,
    EXCEPTION_CODE,
    EXCEPTION_FLAGS,
    EXCEPTION_ADDRESS,
    EXCEPTION_FATAL,
    EXCEPTION_MESSAGE,
};

static struct value *exception_get(struct query *query, struct value *self, unsigned member)
{
    struct event *event = VALUE_DATA(struct event, self->held.items[0]);
    const struct history_signal *signal = event->signal;
    if (member == EXCEPTION_NAME || member == EXCEPTION_MESSAGE || member == EXCEPTION_PC ||
        member == EXCEPTION_ADDRESS)
        NEED(read_managed(query, event));
    switch (member) {
    case EXCEPTION_TYPE:
        return value_string(query, event->kind == THROWN_MANAGED ? "Managed"
                                   : !signal                     ? "CPlusPlus"
                                   : signal->is_fault            ? "Hardware"
                                                                 : "Software");
    case EXCEPTION_MESSAGE:
        return value_string(query, event->message);
    case EXCEPTION_NAME:
        if (event->kind == THROWN_MANAGED)
            return value_string(query, event->type);
        return signal ? signal_name(query, signal->signal.number) : thrown_type(query, event);
    case EXCEPTION_POSITION:
        return locate(query, event) ? value_position(query, event->position) : NULL;
    case EXCEPTION_THREAD:
        return value_signed(query, event->thread->id);
    case EXCEPTION_PC:
        return value_address(query, event->pc);
    case EXCEPTION_ADDRESS:
        return event->object || (signal && signal->is_fault) ? value_address(query, event->object)
                                                             : value_null(query);
    }
    if (!signal)
        return value_null(query);
    if (member == EXCEPTION_FATAL)
        return value_truth(query, signal->is_fatal);
    return value_signed(query,
                        member == EXCEPTION_CODE ? signal->signal.number : signal->signal.code);
}

static const struct value_class exception_class = {
    .name = "an exception",
    .members = NAMES("Type", "Name", "Position", "ThreadId", "ProgramCounter", "Code", "Flags",
                     "RecordAddress", "IsFatal", "Message"),
    .get = exception_get,
    .minor = 1 << EXCEPTION_POSITION | 1 << EXCEPTION_FLAGS,
};

enum {
    EVENT_TYPE,
    EVENT_POSITION,
    EVENT_MODULE,
    EVENT_THREAD,
    EVENT_EXCEPTION,
    EVENT_LABEL,
};

static struct value *event_get(struct query *query, struct value *self, unsigned member)
{
    static const char *const types[] = {
        "ModuleUnloaded", "ThreadTerminated", "ModuleLoaded", "ThreadCreated",
        "Mark",           "Exception",        "Exception",    "Exception"};
    struct event *event = VALUE_DATA(struct event, self);
    const struct history_module *module = event->module;
    if (member == EVENT_TYPE)
        return value_string(query, types[event->kind]);
    if (member == EVENT_POSITION)
        return locate(query, event) ? value_position(query, event->position) : NULL;
    if (member == EVENT_THREAD && event->thread)
        return thread_record(query, event->thread);
    if (member == EVENT_EXCEPTION && event->kind >= THROWN)
        return value_hold(value_new(query, &exception_class, NULL, 0), self);
    if (member == EVENT_LABEL)
        return value_string(query, event->label);
    if (member != EVENT_MODULE || !module)
        return value_null(query);
    struct value *record = value_record(query, &record_class);
    record_add(record, "Name", value_string(query, module->path));
    record_add(record, "Address", value_address(query, module->start));
    return record_add(record, "Size",
                      value_unsigned(query, module->end - module->start, INTEGER_HEX));
}

static void event_summarise(struct query *query, struct value *self, struct buffer *out)
{
    struct event *event = VALUE_DATA(struct event, self);
    struct value *exception = event_get(query, self, EVENT_EXCEPTION);
    struct value *name =
        event->kind >= THROWN ? exception_get(query, exception, EXCEPTION_NAME) : NULL;
    if (query->error || !locate(query, event))
        return;
    buffer_printf(out, "%s %s", position_format(event->position).text,
                  event_get(query, self, EVENT_TYPE)->data);
    if (name && name->class == &string_class)
        buffer_printf(out, " %s", name->data);
    if (event->module)
        buffer_printf(out, " %s", event->module->path);
    else if (event->label)
        buffer_printf(out, " %s", event->label);
    else
        buffer_printf(out, "%s %" PRId64, name ? " in thread" : "", event->thread->id);
    if (event->message)
        buffer_printf(out, ": %.*s", (int)strcspn(event->message, "\r\n"), event->message);
}

static const struct value_class event_class = {
    .name = "an event",
    .members = NAMES("Type", "Position", "Module", "Thread", "Exception", "Label"),
    .get = event_get,
    .summarise = event_summarise,
};

// The runtime carries some managed exceptions through its own code as C++ ones.
static bool is_dotnet_at_work(const struct travel *travel, const struct hit *call)
{
    const struct history_module *caller =
        history_module_at(travel->history, call->address, call->position.sequence);
    return caller && dotnet_is_runtime(path_basename(caller->path));
}

static struct error *add_managed_throws(struct query *query, event_vec *events)
{
    struct travel *travel = travel_of(query);
    DEFER(vec_deinit) position_vec positions = {0};
    bool complete;
    TRY(managed_throws_find(travel, travel->history->first, POSITION_END, &positions, &complete));
    if (!complete)
        query_note(query, "managed throws are missing: the runtime's count of them was not found "
                          "in its libcoreclr.so");
    vec_each (position, &positions)
        vec_push(events, {THROWN_MANAGED, *position,
                          .thread = history_thread_at(travel->history, position->sequence)});
    return NULL;
}

static struct error *add_throws(struct travel *travel, event_vec *events)
{
    DEFER(function_set_deinit) struct function_set set = {0};
    TRY(function_set_add(&set, travel, "__cxa_throw"));
    TRY(function_set_add(&set, travel, "__cxa_rethrow"));
    TRY(function_set_add(&set, travel, "std::rethrow_exception"));
    if (!set.functions.count)
        return NULL;
    struct search search = {.functions = set.addresses.items,
                            .function_count = set.addresses.count};
    SCOPED(scan_destroy) struct scan *scan = NULL;
    TRY(timeline_scan(travel->timeline, &search, travel->history->first, POSITION_END, &scan));
    for (;;) {
        const struct hit *hit;
        TRY(scan_next(scan, &hit));
        if (!hit)
            return NULL;
        const struct watched_function *thrower =
            hit->kind == HIT_CALL ? function_set_find(&set, hit) : NULL;
        if (!thrower || is_dotnet_at_work(travel, hit))
            continue;
        const uint64_t *gpr = hit_state(hit)->cpu.gpr;
        bool is_new = string_equal(thrower->name, "__cxa_throw");
        vec_push(events, {THROWN, hit->position,
                          .thread = history_thread_at(travel->history, hit->position.sequence),
                          .pc = hit->address, .object = is_new ? gpr[RDI] : 0,
                          .type_info = is_new ? gpr[RSI] : 0});
    }
}

static void add_recorded(const struct trace_history *history, event_vec *events)
{
    vec_each (module, &history->modules) {
        vec_push(events, {MODULE_LOADED, position_of(history, module->loaded), .module = module});
        vec_push(events, {MODULE_UNLOADED, position_of(history, module->unloaded),
                          module->unloaded >= history->last.sequence, .module = module});
    }
    vec_each (thread, &history->threads) {
        vec_push(events, {THREAD_CREATED, position_of(history, thread->created), .thread = thread});
        vec_push(events, {THREAD_TERMINATED, position_of(history, thread->ended),
                          thread->ended >= history->last.sequence, .thread = thread});
    }
    vec_each (mark, &history->marks)
        vec_push(events, {MARKED, position_of(history, mark->sequence), .label = mark->label,
                          .thread = history_thread_at(history, mark->sequence)});
    vec_each (signal, &history->signals)
        vec_push(events, {SIGNALLED,
                          {signal->sequence, UINT64_MAX},
                          .thread = &history->threads.items[signal->thread],
                          .signal = signal,
                          .pc = signal->pc,
                          .object = signal->is_fault ? signal->signal.address : 0});
}

static int compare_events(const void *a, const void *b)
{
    const struct event *x = a, *y = b;
    if (x->is_final != y->is_final)
        return COMPARE(x->is_final, y->is_final);
    int order = position_compare(x->position, y->position);
    return order                ? order
           : x->kind != y->kind ? COMPARE(x->kind, y->kind)
                                : COMPARE(x->order, y->order);
}

static void produce_events(struct query *query, struct value *self, struct sink *sink)
{
    (void)self;
    DEFER(vec_deinit) event_vec events = {0};
    add_recorded(travel_of(query)->history, &events);
    if (query_check(query, add_throws(travel_of(query), &events)))
        query_check(query, add_managed_throws(query, &events));
    vec_each (event, &events)
        event->order = (size_t)(event - events.items);
    vec_sort(&events, compare_events);
    vec_each (event, &events) {
        POOL_SCOPE(query);
        if (!sink_give(query, sink, value_new(query, &event_class, event, sizeof *event)))
            break;
    }
}

static void events_each(struct query *query, struct value *self, struct sink *sink)
{
    ttd_each_cached(query, "Events", self, sink, produce_events);
}

struct value *ttd_events(struct query *query)
{
    static const struct value_class events_class = {.name = "a sequence", .each = events_each};
    return value_new(query, &events_class, NULL, 0);
}
