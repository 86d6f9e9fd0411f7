// dumpheap, objsize and gcroot: the commands that read the graph of objects.
#include "cli/prompt/sos.h"
#include "heap/path.h"
#include "heap/retained.h"

enum {
    ROOT_LIMIT = 20,
    ALL_ROOTS_LIMIT = 10000,
    INTERRUPT_PERIOD = 4096,
};

struct selection {
    bool only_statistics, only_addresses, live, dead;
    char *type;
    uint64_t method_table, min, max, range[2];
};

static void selection_deinit(struct selection *selection)
{
    free(selection->type);
}

static bool selects_type(const struct selection *selection, uint64_t method_table, const char *name)
{
    return (!selection->method_table || selection->method_table == method_table) &&
           (!selection->type || strstr(name, selection->type));
}

static bool selects_place(const struct selection *selection, uint64_t address, uint64_t size)
{
    return size >= selection->min && size <= selection->max && address >= selection->range[0] &&
           address < selection->range[1];
}

static void list_free_block(struct session *session, const struct selection *selection,
                            const struct range *block, struct sos_statistics *statistics)
{
    uint64_t size = block->end - block->start, method_table = statistics->heap->clr->globals.free;
    if (selection->live || selection->dead || !selects_place(selection, block->start, size) ||
        !selects_type(selection, method_table, "Free"))
        return;
    sos_statistics_add_free(statistics, size);
    if (selection->only_addresses)
        text_print(session->out, "%012" PRIx64 "\n", block->start);
    else if (!selection->only_statistics)
        text_print(session->out, "    %012" PRIx64 "     %012" PRIx64 " %14s Free\n", block->start,
                   method_table, text_count(size).string);
}

static struct error *list_objects(struct session *session, struct sos_heap *heap,
                                  const struct selection *selection,
                                  struct sos_statistics *statistics)
{
    const struct graph *graph = &heap->graph;
    SCOPED(free) bool *selected = xcalloc(graph->types.count + 1, sizeof *selected);
    for (size_t i = 0; i < graph->types.count; i++)
        selected[i] =
            selects_type(selection, graph->types.items[i].handle, graph->types.items[i].name);
    const range_vec *blocks = &heap->moment.free_blocks;
    size_t block = 0;
    for (uint32_t object = 0; object < graph->count; object++) {
        uint64_t address = graph->address[object];
        if (object % INTERRUPT_PERIOD == 0)
            TRY(session_check_interrupt(session));
        while (block < blocks->count && blocks->items[block].start < address)
            list_free_block(session, selection, &blocks->items[block++], statistics);
        if (!selected[graph->type[object]] ||
            !selects_place(selection, address, graph_size(graph, object)) ||
            (selection->live != selection->dead && sos_is_live(heap, object) != selection->live))
            continue;
        sos_statistics_add(statistics, object);
        if (selection->only_addresses)
            text_print(session->out, "%012" PRIx64 "\n", address);
        else if (!selection->only_statistics)
            sos_print_object_row(session->out, graph, object);
    }
    while (block < blocks->count)
        list_free_block(session, selection, &blocks->items[block++], statistics);
    return NULL;
}

static struct error *run_dumpheap(struct session *session, const struct prompt_call *call)
{
    DEFER(selection_deinit)
    struct selection selection = {.max = UINT64_MAX, .range[1] = UINT64_MAX};
    const struct sos_option options[] = {
        {"-stat", .on = &selection.only_statistics},
        {"-short", .on = &selection.only_addresses},
        {"-live", .on = &selection.live},
        {"-dead", .on = &selection.dead},
        {"-type", .text = &selection.type},
        {"-mt", .address = &selection.method_table},
        {"-min", .number = &selection.min},
        {"-max", .number = &selection.max},
        {0},
    };
    TRY(sos_parse(session, call->arguments, options, selection.range, 2));
    if (selection.live && selection.dead)
        return session_error_at(session, call->arguments, "give -live or -dead, not both");
    struct sos_heap *heap = NULL;
    TRY(sos_heap(session, &heap));
    DEFER(sos_statistics_deinit) struct sos_statistics statistics = sos_statistics_for(heap);
    bool has_table = !selection.only_statistics && !selection.only_addresses;
    if (has_table)
        sos_print_object_heading(session->out);
    TRY(list_objects(session, heap, &selection, &statistics));
    if (has_table)
        text_print(session->out, "\n");
    if (!selection.only_addresses)
        sos_statistics_print(&statistics, session->out);
    return NULL;
}

static const struct prompt_command dumpheap_command = {
    .names = "!dumpheap",
    .group = PROMPT_DOTNET,
    .usage = "!dumpheap [OPTION...] [FROM [TO]]",
    .summary = "list the managed objects, and sum them up by type",
    .details = "  -stat         only the sums\n"
               "  -short        only the addresses\n"
               "  -type TEXT    types whose name contains TEXT\n"
               "  -mt ADDRESS   the type with this method table\n"
               "  -min, -max N  by size in bytes, in decimal\n"
               "  -live, -dead  what a root leads to, or what only waits to be collected\n",
    .run = run_dumpheap,
};
REGISTER(prompt_commands, dumpheap_command);

// Takes an object operand, after the heap has been read.
static struct error *take_object(struct session *session, const char *text,
                                 const struct sos_option *options, struct sos_heap **heap,
                                 uint32_t *object)
{
    uint64_t address;
    TRY(sos_parse_object(session, text, options, &address));
    TRY(sos_heap(session, heap));
    return sos_find_object(*heap, address, object);
}

static struct error *run_objsize(struct session *session, const struct prompt_call *call)
{
    bool only_statistics = false;
    const struct sos_option options[] = {{"-stat", .on = &only_statistics}, {0}};
    struct sos_heap *heap = NULL;
    uint32_t first = 0;
    TRY(take_object(session, call->arguments, options, &heap, &first));
    const struct graph *graph = &heap->graph;
    text_print(session->out, "Objects which %" PRIx64 " (%s) transitively keep alive:\n\n",
               graph->address[first], graph_type_of(graph, first)->name);
    if (!only_statistics)
        sos_print_object_heading(session->out);
    DEFER(sos_statistics_deinit) struct sos_statistics statistics = sos_statistics_for(heap);
    SCOPED(free) bool *seen = xcalloc(graph->count, sizeof *seen);
    DEFER(vec_deinit) VEC(uint32_t) queue = {0};
    seen[*vec_push(&queue, first)] = true;
    for (size_t next = 0; next < queue.count; next++) {
        uint32_t object = queue.items[next];
        if (next % INTERRUPT_PERIOD == 0)
            TRY(session_check_interrupt(session));
        sos_statistics_add(&statistics, object);
        if (!only_statistics)
            sos_print_object_row(session->out, graph, object);
        for (uint32_t edge = graph->first_edge[object]; edge < graph->first_edge[object + 1];
             edge++)
            if (!seen[graph->edges[edge]])
                seen[*vec_push(&queue, graph->edges[edge])] = true;
    }
    text_own_lines(session->out, only_statistics ? "" : "\n");
    sos_statistics_print(&statistics, session->out);
    struct tally reachable, retained;
    retained_by_object(graph, first, &reachable, &retained);
    text_print(session->out, "Of these, nothing else keeps alive %s objects, %s bytes\n",
               text_count(retained.count).string, text_count(retained.bytes).string);
    return NULL;
}

static const struct prompt_command objsize_command = {
    .names = "!objsize",
    .group = PROMPT_DOTNET,
    .usage = "!objsize [-stat] OBJECT",
    .summary = "sum up all that an object leads to, and what it alone keeps alive",
    .run = run_objsize,
};
REGISTER(prompt_commands, objsize_command);

static void print_root(struct text *out, const struct graph_root *root)
{
    const char *name = root->name ? root->name : root_kind_name(root->kind);
    if (root->thread)
        text_print(out, "Thread %" PRIx64 ":\n", root->thread);
    else
        text_print(out, "%s:\n",
                   root->kind == ROOT_STATIC      ? "StaticVariable"
                   : root->kind == ROOT_FINALIZER ? "Finalizer Queue"
                   : root->kind == ROOT_OTHER     ? "Runtime"
                                                  : "HandleTable");
    text_print(out, "    %016" PRIx64 " ", root->slot);
    if (root->kind == ROOT_STATIC)
        text_print(out, "(%sstatic variable: %s)\n", root->thread ? "thread " : "", name);
    else if (root->kind == ROOT_STACK && root->name)
        text_print(out, "%s\n", name);
    else
        text_print(out, "(%s)\n", root->kind == ROOT_FINALIZER ? "finalizer root" : name);
}

static void print_step(struct text *out, const struct path_step *step)
{
    text_print(out, "          -> %012" PRIx64 "     %s", step->address, step->type);
    if (step->field)
        text_print(out, " %s%s", step->field[0] == '[' ? "" : ".", step->field);
    if (step->repeats > 1 && step->period > 1)
        text_print(out, " (with the next %u, x%s)", step->period - 1,
                   text_count(step->repeats).string);
    else if (step->repeats > 1)
        text_print(out, " (x%s)", text_count(step->repeats).string);
    text_print(out, "\n");
    if (step->skipped)
        text_print(out, "          ... %s more objects\n", text_count(step->skipped).string);
}

static struct error *run_gcroot(struct session *session, const struct prompt_call *call)
{
    bool all = false, no_stacks = false;
    const struct sos_option options[] = {
        {"-all", .on = &all}, {"-nostacks", .on = &no_stacks}, {0}};
    struct sos_heap *heap = NULL;
    uint32_t object = 0;
    TRY(take_object(session, call->arguments, options, &heap, &object));
    DEFER(arena_deinit) struct arena arena = {0};
    struct path *paths;
    size_t limit = all ? ALL_ROOTS_LIMIT : ROOT_LIMIT, shown = 0;
    size_t count = path_find_all(&heap->graph, object, limit + 1, &arena, &paths);
    for (const struct path *path = paths; path < paths + MIN(count, limit); path++) {
        if (no_stacks && path->root.kind == ROOT_STACK)
            continue;
        print_root(session->out, &path->root);
        for (size_t i = 0; i < path->count; i++)
            print_step(session->out, &path->steps[i]);
        text_print(session->out, "\n");
        shown++;
    }
    text_print(session->out, "Found %s unique roots.\n", text_count(shown).string);
    if (count > limit)
        text_print(session->out, "There are more%s.\n", all ? "" : "; -all shows them");
    return NULL;
}

static const struct prompt_command gcroot_command = {
    .names = "!gcroot",
    .group = PROMPT_DOTNET,
    .usage = "!gcroot [-all] [-nostacks] OBJECT",
    .summary = "show what keeps an object alive, field by field",
    .run = run_gcroot,
};
REGISTER(prompt_commands, gcroot_command);
