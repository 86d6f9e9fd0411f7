#include "query/ttd/travel.h"

#include <string.h>

#include "dotnet/clr.h"
#include "query/ttd/functions.h"

struct travel *travel_create(struct timeline *timeline, const struct symbol_options *options)
{
    struct travel *travel = xcalloc(1, sizeof *travel);
    travel->timeline = timeline;
    travel->history = timeline_history(timeline);
    travel->modules =
        arena_alloc(&travel->arena, travel->history->modules.count + 1, sizeof *travel->modules);
    travel->options.sysroot = travel_intern(travel, options->sysroot);
    travel->options.dac = travel_intern(travel, options->dac);
    vec_each (folder, &options->folders)
        vec_push(&travel->options.folders, travel_intern(travel, *folder));
    return travel;
}

static void outlook_close(struct outlook *outlook)
{
    variables_destroy(outlook->variables);
    unwinder_destroy(outlook->unwinder);
    symbols_destroy(outlook->symbols);
    target_destroy(outlook->target);
}

void travel_destroy(struct travel *travel)
{
    if (!travel)
        return;
    map_each (entry, &travel->functions)
        vec_deinit(&((struct traced_function *)entry->value.pointer)->signature.parameters);
    for (size_t i = 0; i < travel->history->modules.count; i++)
        outlook_close(&travel->modules[i]);
    outlook_close(&travel->visit);
    map_deinit(&travel->functions);
    vec_deinit(&travel->options.folders);
    string_map_deinit(&travel->strings);
    arena_deinit(&travel->arena);
    free(travel);
}

const char *travel_intern(struct travel *travel, const char *text)
{
    return text ? string_map_intern(&travel->strings, text, strlen(text)) : NULL;
}

static void open_symbols(struct travel *travel, struct outlook *outlook)
{
    symbols_destroy(outlook->symbols);
    outlook->symbols = symbols_create(outlook->target, &travel->options);
    if (outlook->variables)
        variables_rebind(outlook->variables, outlook->symbols);
    else
        outlook->variables = variables_create(outlook->symbols);
}

struct outlook *travel_module(struct travel *travel, const struct history_module *module)
{
    // A library that is loaded again and again mostly lands where it was.
    const struct history_module *first = travel->history->modules.items;
    while (first->file != module->file || first->start != module->start)
        first++;
    struct outlook *outlook = &travel->modules[first - travel->history->modules.items];
    if (!outlook->target) {
        outlook->target = trace_module_target(travel->timeline, module);
        open_symbols(travel, outlook);
    }
    return outlook;
}

void excursion_end(struct excursion *excursion)
{
    excursion->timeline->position = excursion->home;
}

struct error *travel_visit(struct travel *travel, struct position position)
{
    struct outlook *visit = &travel->visit;
    bool modules_changed = true;
    TRY(timeline_seek(travel->timeline, position));
    TRY(visit->target ? trace_target_refresh(visit->target, &modules_changed)
                      : trace_target_view(travel->timeline, &visit->target));
    // An unwinder remembers managed stacks, which hold for one position only.
    if (modules_changed || dotnet_present(visit->target)) {
        unwinder_destroy(visit->unwinder);
        if (modules_changed)
            open_symbols(travel, visit);
        visit->unwinder = unwinder_create(visit->target, visit->symbols);
    }
    return NULL;
}

struct scope travel_running_scope(const struct travel *travel)
{
    const struct target *target = travel->visit.target;
    size_t running = trace_target_running(target);
    return (struct scope){travel->visit.unwinder,
                          running < target->threads.count ? &target->threads.items[running] : NULL,
                          0};
}

struct error *travel_read(struct travel *travel, struct position position, uint64_t address,
                          void *out, size_t size, size_t *done)
{
    EXCURSION(travel);
    *done = 0;
    TRY(timeline_seek(travel->timeline, position));
    *done = timeline_read(travel->timeline, address, out, size);
    return NULL;
}

struct error *travel_stack(struct travel *travel, struct position position, frame_list *out)
{
    EXCURSION(travel);
    TRY(travel_visit(travel, position));
    struct scope scope = travel_running_scope(travel);
    struct stack stack =
        scope.thread ? unwind_thread(scope.unwinder, scope.thread) : (struct stack){0};
    for (size_t i = 0; i < stack.count; i++) {
        struct frame *frame = vec_push(out, stack.frames[i]);
        frame->function = travel_intern(travel, frame->function);
        frame->module = travel_intern(travel, frame->module);
        frame->file = travel_intern(travel, frame->file);
    }
    return NULL;
}
