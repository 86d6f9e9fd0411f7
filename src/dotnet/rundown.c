// The layouts are those of ClrEtwAll.man in dotnet/runtime.
#include "dotnet/rundown.h"

#include "base/strings.h"
#include "dotnet/eventpipe.h"
#include "format/type_name.h"

enum {
    EVENT_METHOD_LOADED = 143, // this and the next come as it happens, if they were asked for
    EVENT_MODULE_LOADED = 152,
    EVENT_METHOD = 144,
    EVENT_MODULE = 154,
};

void rundown_deinit(struct rundown *rundown)
{
    vec_deinit(&rundown->methods);
    map_deinit(&rundown->method_names);
    map_deinit(&rundown->module_paths);
    buffer_deinit(&rundown->text);
    arena_deinit(&rundown->arena);
}

static void take_method(struct rundown *rundown, struct cursor *c)
{
    uint64_t id = cursor_le64(c);
    struct rundown_method method = {.module = cursor_le64(c)};
    method.start = cursor_le64(c);
    method.size = cursor_le32(c);
    cursor_bytes(c, 4 + 4); // token and flags
    DEFER(buffer_deinit) struct buffer class = {0};
    type_name_normalise(nettrace_string(c, &rundown->text), &class);
    const char *name = nettrace_string(c, &rundown->text);
    if (c->failed)
        return;
    char *full_name = arena_printf(&rundown->arena, "%s.%s", buffer_text(&class), name);
    method.name = map_slot(&rundown->method_names, id)->pointer = full_name;
    vec_push(&rundown->methods, method);
    rundown->sorted = false;
}

static void take_module(struct rundown *rundown, struct cursor *c)
{
    uint64_t id = cursor_le64(c);
    cursor_bytes(c, 8 + 4 + 4); // assembly, flags, reserved
    const char *path = nettrace_string(c, &rundown->text);
    if (!c->failed && *path)
        map_slot(&rundown->module_paths, id)->pointer = arena_strdup(&rundown->arena, path);
}

bool rundown_take(struct rundown *rundown, const struct nettrace_event *event)
{
    bool is_rundown = string_equal(event->kind->provider, EVENTPIPE_RUNTIME "Rundown");
    if (!is_rundown && !string_equal(event->kind->provider, EVENTPIPE_RUNTIME))
        return false;
    struct cursor c = event->payload;
    if (event->kind->id == (is_rundown ? EVENT_METHOD : EVENT_METHOD_LOADED))
        take_method(rundown, &c);
    else if (event->kind->id == (is_rundown ? EVENT_MODULE : EVENT_MODULE_LOADED))
        take_module(rundown, &c);
    return is_rundown;
}

static int compare_starts(const void *a, const void *b)
{
    const struct rundown_method *x = a, *y = b;
    return COMPARE(x->start, y->start);
}

// A call may be a method's last instruction, so the end counts and the start does not.
static int compare_with_code(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct rundown_method *method = item;
    return address <= method->start ? -1 : address - method->start > method->size;
}

struct frame rundown_frame(struct rundown *rundown, uint64_t return_address)
{
    if (!rundown->sorted)
        vec_sort(&rundown->methods, compare_starts);
    rundown->sorted = true;
    struct frame frame = {.address = return_address, .has_address = true, .trust = TRUST_RUNTIME};
    const struct rundown_method *method =
        vec_search(&rundown->methods, &return_address, compare_with_code);
    if (method) {
        const char *path = map_get(&rundown->module_paths, method->module);
        frame.function = method->name;
        frame.module = path ? path_basename(path) : NULL;
    }
    return frame;
}
