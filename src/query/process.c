#include "query/process.h"

#include <inttypes.h>
#include <string.h>

#include "query/native.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

// Threads and frames are found again each time, since the target may have moved.
struct site {
    size_t thread, frame;
    int64_t thread_id;
};

static struct value *site_new(struct query *query, const struct value_class *class, size_t thread,
                              size_t frame)
{
    const struct target *target = query->scene.target;
    if (thread >= target->threads.count)
        return query_mistake(query, "this %s holds no threads", target->kind);
    struct site site = {thread, frame, target->threads.items[thread].id};
    return value_new(query, class, &site, sizeof site);
}

bool process_scope_of(struct query *query, const struct value *value, struct scope *out)
{
    const struct site *site = VALUE_DATA(const struct site, value);
    const struct target *target = query->scene.target;
    *out = (struct scope){query->scene.unwinder, NULL, site->frame};
    if (site->thread < target->threads.count &&
        target->threads.items[site->thread].id == site->thread_id)
        out->thread = &target->threads.items[site->thread];
    vec_each (thread, &target->threads)
        if (!out->thread && thread->id == site->thread_id)
            out->thread = thread;
    return out->thread ||
           query_fault(query, "thread %" PRId64 " does not exist now", site->thread_id);
}

static struct value *single(struct query *query, const char *name, struct value *value)
{
    return record_add(value_record(query, &record_class), name, NEED(value));
}

static struct value *registers_record(struct query *query, const struct registers *registers)
{
    const struct cpu_info *cpu = cpu_info(query->scene.target->cpu);
    struct value *record = value_record(query, &record_class);
    for (unsigned i = 0; i < cpu->register_count; i++)
        if (registers_known(registers, i))
            record_add(record, cpu->register_names[i],
                       value_unsigned(query, registers->value[i], INTEGER_HEX));
    return single(query, "User", record);
}

struct value *process_variables(struct query *query, struct scope scope,
                                enum variable_choice choice)
{
    DEFER(vec_deinit) variable_vec found = {0};
    if (!variables_of_frame(query->variables, &scope, &found)) {
        query_fault(query, "there is no debug info for this frame");
        return query_remedy(query, "choose another with `.frame N`, or give its debug file with "
                                   "--symbols DIR");
    }
    struct value *record = value_record(query, &record_class);
    vec_each (variable, &found)
        if (choice & (variable->is_parameter ? PARAMETERS : LOCALS))
            record_add(record, variable->name, native_variable(query, variable));
    return record;
}

void process_name_frame(const struct frame *frame, struct buffer *out)
{
    buffer_printf(out, "%s%s%s", frame->module ? frame->module : "",
                  frame->module && frame->function ? "!" : "",
                  frame->function ? frame->function : "");
    if (!frame->module && !frame->function)
        buffer_printf(out, "0x%" PRIx64, frame->address);
    else if (frame->has_offset && frame->offset && !frame->inlined)
        buffer_printf(out, "+0x%" PRIx64, frame->offset);
}

static const struct frame *frame_of(struct query *query, struct value *self, struct scope *scope)
{
    NEED(process_scope_of(query, self, scope));
    struct stack stack = unwind_thread(scope->unwinder, scope->thread);
    if (scope->frame >= stack.count)
        return query_fault(query, "the thread has no frame %zu", scope->frame);
    return &stack.frames[scope->frame];
}

static struct value *frame_attributes(struct query *query, const struct scope *scope,
                                      const struct frame *frame)
{
    struct registers registers = {0};
    uint64_t cfa = 0;
    unwind_frame_registers(scope->unwinder, &scope->thread->registers, scope->frame, &registers,
                           &cfa);
    struct stack stack = unwind_thread(scope->unwinder, scope->thread);
    size_t caller = scope->frame + 1;
    while (caller < stack.count && stack.frames[caller - 1].inlined)
        caller++;
    const struct {
        const char *name;
        uint64_t address;
    } offsets[] = {
        {"InstructionOffset", frame->address},
        {"ReturnOffset", caller < stack.count ? stack.frames[caller].address : 0},
        {"FrameOffset", cfa},
        {"StackOffset", registers.value[cpu_info(query->scene.target->cpu)->sp]},
    };
    struct value *record = single(query, "FrameNumber", value_signed(query, (int64_t)scope->frame));
    for (size_t i = 0; i < COUNT_OF(offsets); i++)
        record_add(record, offsets[i].name,
                   offsets[i].address ? value_address(query, offsets[i].address)
                                      : value_null(query));
    return record;
}

enum {
    FRAME_FUNCTION,
    FRAME_MODULE,
    FRAME_FILE,
    FRAME_LINE,
    FRAME_INLINED,
    FRAME_ATTRIBUTES,
    FRAME_PARAMETERS,
    FRAME_LOCALS,
    FRAME_REGISTERS,
};

static struct value *frame_get(struct query *query, struct value *self, unsigned member)
{
    struct scope scope;
    const struct frame *frame = NEED(frame_of(query, self, &scope));
    struct registers registers = {0};
    switch (member) {
    case FRAME_FUNCTION:
        return value_string(query, frame->function);
    case FRAME_MODULE:
        return value_string(query, frame->module);
    case FRAME_FILE:
        return value_string(query, frame->file);
    case FRAME_LINE:
        return frame->line ? value_signed(query, frame->line) : value_null(query);
    case FRAME_INLINED:
        return value_truth(query, frame->inlined);
    case FRAME_ATTRIBUTES:
        return frame_attributes(query, &scope, frame);
    case FRAME_REGISTERS:
        unwind_frame_registers(scope.unwinder, &scope.thread->registers, scope.frame, &registers,
                               NULL);
        return registers_record(query, &registers);
    default:
        return process_variables(query, scope, member == FRAME_LOCALS ? LOCALS : PARAMETERS);
    }
}

static void frame_summarise(struct query *query, struct value *self, struct buffer *out)
{
    struct scope scope;
    const struct frame *frame = frame_of(query, self, &scope);
    if (frame)
        process_name_frame(frame, out);
}

const struct value_class frame_class = {
    .name = "a frame",
    .members = NAMES("Function", "Module", "File", "Line", "IsInlined", "Attributes", "Parameters",
                     "LocalVariables", "Registers"),
    .get = frame_get,
    .minor = 1 << FRAME_ATTRIBUTES,
    .costly = ~0U << FRAME_PARAMETERS,
    .summarise = frame_summarise,
};

enum {
    THREAD_ID,
    THREAD_INDEX,
    THREAD_NAME,
    THREAD_STACK,
    THREAD_REGISTERS,
};

static struct value *thread_get(struct query *query, struct value *self, unsigned member)
{
    struct scope scope;
    NEED(process_scope_of(query, self, &scope));
    size_t index = (size_t)(scope.thread - query->scene.target->threads.items);
    switch (member) {
    case THREAD_ID:
        return scope.thread->id ? value_signed(query, scope.thread->id) : value_null(query);
    case THREAD_INDEX:
        return value_signed(query, (int64_t)index);
    case THREAD_NAME:
        return value_string(query, scope.thread->name);
    case THREAD_REGISTERS:
        return registers_record(query, &scope.thread->registers);
    }
    struct value *frames = value_list(query);
    for (size_t i = 0, count = unwind_thread(scope.unwinder, scope.thread).count; i < count; i++)
        value_hold(frames, site_new(query, &frame_class, index, i));
    return single(query, "Frames", frames);
}

const struct value_class thread_class = {
    .name = "a thread",
    .members = NAMES("Id", "Index", "Name", "Stack", "Registers"),
    .get = thread_get,
    .costly = ~0U << THREAD_STACK,
};

static void each_held(struct query *query, struct value *self, struct sink *sink)
{
    list_class.each(query, self, sink);
}

// As in WinDbg, by the thread's id; else by its number.
static struct value *threads_index(struct query *query, struct value *self, struct value *key)
{
    vec_each (thread, &self->held)
        if (key->class == &integer_class && key->bits &&
            VALUE_DATA(struct site, *thread)->thread_id == (int64_t)key->bits)
            return *thread;
    return value_null(query);
}

static const struct value_class threads_class = {
    .name = "a sequence", .each = each_held, .index = threads_index};

static struct value *module_record(struct query *query, const struct module *module)
{
    struct value *record = single(query, "Name", value_string(query, module->path));
    record_add(record, "BaseAddress", value_address(query, module->start));
    return record_add(record, "Size",
                      value_unsigned(query, module->end - module->start, INTEGER_HEX));
}

static struct value *modules_index(struct query *query, struct value *self, struct value *key)
{
    (void)self;
    if (key->class != &string_class)
        return value_null(query);
    vec_each (module, &query->scene.target->modules)
        if (symbols_module_matches(module, key->data))
            return module_record(query, module);
    return query_fault(query, "there is no module '%s'", key->data);
}

static const struct value_class modules_class = {
    .name = "a sequence", .each = each_held, .index = modules_index};

enum {
    PROCESS_NAME,
    PROCESS_ID,
    PROCESS_THREADS,
    PROCESS_MODULES,
};

static struct value *process_get(struct query *query, struct value *self, unsigned member)
{
    (void)self;
    const struct target *target = query->scene.target;
    if (member == PROCESS_ID)
        return target->pid ? value_signed(query, target->pid) : value_null(query);
    if (member == PROCESS_NAME) {
        vec_each (module, &target->modules)
            if (module->is_main)
                return value_string(query, module->name);
        return value_string(query, target->command);
    }
    bool wants_threads = member == PROCESS_THREADS;
    struct value *list = value_new(query, wants_threads ? &threads_class : &modules_class, NULL, 0);
    for (size_t i = 0; i < (wants_threads ? target->threads.count : target->modules.count); i++)
        value_hold(list, wants_threads ? site_new(query, &thread_class, i, 0)
                                       : module_record(query, &target->modules.items[i]));
    return list;
}

const struct value_class process_class = {
    .name = "the process",
    .members = NAMES("Name", "Id", "Threads", "Modules"),
    .get = process_get,
    .minor = ~0U << PROCESS_THREADS,
};

static struct value *only(struct query *query, const struct value_class *class)
{
    return value_hold(value_list(query), value_new(query, class, NULL, 0));
}

static struct value *session_get(struct query *query, struct value *self, unsigned member)
{
    (void)self;
    return member ? only(query, &process_class) : value_string(query, query->scene.target->kind);
}

const struct value_class session_class = {
    .name = "the session",
    .members = NAMES("Kind", "Processes"),
    .get = session_get,
    .minor = 2,
};

struct value *process_debugger(struct query *query)
{
    struct value *debugger = value_record(query, &record_class);
    record_add(debugger, "Sessions", only(query, &session_class));
    return debugger;
}

static struct value *create(const struct invocation *call)
{
    struct position position;
    if (!string_ends(NEED(value_to_text(call->query, call->arguments[0])), "Position"))
        return query_mistake(call->query, "only a Debugger.Models.TTD.Position can be made");
    NEED(value_to_bits(call->query, call->arguments[1], &position.sequence) &&
         value_to_bits(call->query, call->arguments[2], &position.steps));
    return value_position(call->query, position);
}

static const struct value_class create_class = {
    .name = "a function",
    .methods =
        (const struct method[]){
            {"", "\"Debugger.Models.TTD.Position\", sequence, steps", 3, 3, create, 0}, {0}},
};

// Holds the first number and the count.
static void range_each(struct query *query, struct value *self, struct sink *sink)
{
    const uint64_t *bounds = VALUE_DATA(uint64_t, self);
    for (int64_t i = 0; i < (int64_t)bounds[1]; i++) {
        POOL_SCOPE(query);
        if (!sink_give(query, sink, value_signed(query, (int64_t)(bounds[0] + (uint64_t)i))))
            break;
    }
}

static struct value *range(const struct invocation *call)
{
    static const struct value_class numbers_class = {.name = "a sequence", .each = range_each};
    uint64_t bounds[2];
    NEED(value_to_bits(call->query, call->arguments[0], &bounds[0]) &&
         value_to_bits(call->query, call->arguments[1], &bounds[1]));
    return value_new(call->query, &numbers_class, bounds, sizeof bounds);
}

static const struct value_class range_class = {
    .name = "a function",
    .methods = (const struct method[]){{"", "first, count", 2, 2, range, 0}, {0}},
};

static struct value *name_of(const struct invocation *call)
{
    struct query *query = call->query;
    struct scope scope = query_scope(query);
    uint64_t address, size = 1;
    NEED(value_to_bits(query, call->arguments[0], &address));
    NEED(call->count < 2 || value_to_bits(query, call->arguments[1], &size));
    DEFER(buffer_deinit) struct buffer name = {0};
    bool found = variables_name_address(query->variables, &scope, address, size, &name);
    return value_string(query, found ? buffer_text(&name) : NULL);
}

static const struct value_class name_of_class = {
    .name = "a function",
    .methods = (const struct method[]){{"", "address [, size]", 1, 2, name_of, 0}, {0}},
};

const char *const process_root_names[] = {
    "@$cursession", "@$curprocess", "@$create",   "@$range", "@$nameof",
    "@$curthread",  "@$curframe",   "@$curstack", "@$vars",  NULL,
};

struct value *process_root(struct query *query, const char *name)
{
    static const struct value_class *const classes[] = {
        &session_class, &process_class, &create_class, &range_class,
        &name_of_class, &thread_class,  &frame_class,
    };
    const struct query_scene *scene = &query->scene;
    if (string_equal(name, "@$curstack"))
        return thread_get(query, NEED(process_root(query, "@$curthread")), THREAD_STACK);
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (!string_equal(name, process_root_names[i]))
            continue;
        if (classes[i] == &thread_class || classes[i] == &frame_class)
            return site_new(query, classes[i], scene->thread, scene->frame);
        return value_new(query, classes[i], NULL, 0);
    }
    return NULL;
}
