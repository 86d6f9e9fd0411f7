// eeheap, gchandles and finalizequeue: the collector's own bookkeeping.
#include "cli/prompt/sos.h"

static void print_size(struct text *out, uint64_t size, const char *after)
{
    text_print(out, "0x%" PRIx64 " (%" PRIu64 ")", size, size);
    text_own_lines(out, after);
}

static void print_generation(struct text *out, const struct clr_gc *gc, uint32_t heap,
                             enum generation generation)
{
    static const char *const titles[] = {
        [GENERATION_0] = "Small object heap\ngeneration 0:",
        [GENERATION_1] = "generation 1:",
        [GENERATION_2] = "generation 2:",
        [GENERATION_LARGE] = "Large object heap",
        [GENERATION_PINNED] = "Pinned object heap",
        [GENERATION_FROZEN] = "NonGC heap",
    };
    size_t shown = 0;
    vec_each (segment, &gc->segments) {
        if (segment->heap != heap || segment->generation != generation)
            continue;
        if (!shown++) {
            text_own_lines(out, titles[generation]);
            text_print(out, "\n%16s %16s %16s %16s %-24s committed size\n", "segment", "begin",
                       "allocated", "committed", "allocated size");
        }
        uint64_t used = segment->end - segment->start;
        SCOPED(free) char *size = xasprintf("0x%" PRIx64 " (%" PRIu64 ")", used, used);
        text_print(out,
                   "    %012" PRIx64 "     %012" PRIx64 "     %012" PRIx64 "     %012" PRIx64
                   " %-24s ",
                   segment->address, segment->start, segment->end, segment->committed, size);
        print_size(out, clr_segment_committed(segment), "\n");
    }
}

static struct error *run_eeheap(struct session *session, const struct prompt_call *call)
{
    static const enum generation order[] = {GENERATION_0,      GENERATION_1,     GENERATION_2,
                                            GENERATION_FROZEN, GENERATION_LARGE, GENERATION_PINNED};
    TRY(sos_parse(session, call->arguments, (const struct sos_option[]){{.name = "-gc"}, {0}}, NULL,
                  0));
    DEFER(clr_gc_deinit) struct clr_gc gc = {0};
    SCOPED(clr_resume) struct clr *clr = NULL;
    TRY(sos_runtime(session, &clr));
    TRY(clr_pause(clr));
    TRY(clr_read_gc(clr, &gc));
    clr_resume(clr);
    struct text *out = session->out;
    text_print(out, "========================================\nNumber of GC Heaps: %zu\n",
               gc.heaps.count);
    for (uint32_t heap = 0; heap < gc.heaps.count; heap++) {
        text_print(out, "----------------------------------------\n");
        if (gc.is_server)
            text_print(out, "Heap %u (%016" PRIx64 ")\n", heap, gc.heaps.items[heap].address);
        for (size_t i = 0; i < COUNT_OF(order); i++)
            print_generation(out, &gc, heap, order[i]);
    }
    uint64_t allocated = 0, committed = 0;
    vec_each (segment, &gc.segments) {
        allocated += segment->end - segment->start;
        committed += clr_segment_committed(segment);
    }
    text_print(out, "------------------------------\nGC Allocated Heap Size:    Size: ");
    print_size(out, allocated, " bytes.\nGC Committed Heap Size:    Size: ");
    print_size(out, committed, " bytes.\n");
    return NULL;
}

static const struct prompt_command eeheap_command = {
    .names = "!eeheap",
    .group = PROMPT_DOTNET,
    .usage = "!eeheap -gc",
    .summary = "list the collector's segments by heap and generation",
    .run = run_eeheap,
};
REGISTER(prompt_commands, eeheap_command);

static const struct {
    const char *name, *total;
} handle_kinds[HANDLE_KINDS] = {
    [HANDLE_WEAK_SHORT] = {"WeakShort", "Weak Short Handles:"},
    [HANDLE_WEAK_LONG] = {"WeakLong", "Weak Long Handles:"},
    [HANDLE_STRONG] = {"Strong", "Strong Handles:"},
    [HANDLE_PINNED] = {"Pinned", "Pinned Handles:"},
    [HANDLE_VARIABLE] = {"Other", "Other Handles:"},
    [HANDLE_COUNTED] = {"RefCounted", "Ref Count Handles:"},
    [HANDLE_DEPENDENT] = {"Dependent", "Dependent Handles:"},
    [HANDLE_ASYNC_PINNED] = {"AsyncPinned", "Async Pinned Handles:"},
    [HANDLE_SIZED] = {"SizedRef", "SizedRef Handles:"},
    [HANDLE_WEAK_COM] = {"WeakWinRT", "Weak WinRT Handles:"},
    [HANDLE_WEAK_INTERIOR] = {"WeakInterior", "Weak Interior Pointer Handles:"},
};

static void print_handle(struct text *out, const struct graph *graph,
                         const struct clr_handle *handle, uint32_t object)
{
    text_print(out, "%016" PRIx64 " %-12s %016" PRIx64 " %8" PRIu64 " ", handle->address,
               handle_kinds[handle->kind].name, handle->object, graph_size(graph, object));
    if (handle->dependent)
        text_print(out, "%016" PRIx64, handle->dependent);
    text_print(out, "%*s %s\n", handle->dependent ? 0 : 16, "", graph_type_of(graph, object)->name);
}

static struct error *check_handle_kind(const char *name)
{
    for (size_t kind = 0; kind < HANDLE_KINDS; kind++)
        if (!name || !strcasecmp(name, handle_kinds[kind].name))
            return NULL;
    return error_remedy(error_new("there is no kind of handle called %s", name),
                        "try Strong, Pinned, WeakShort, WeakLong or Dependent");
}

static struct error *run_gchandles(struct session *session, const struct prompt_call *call)
{
    bool only_statistics = false;
    SCOPED(free) char *wanted = NULL;
    const struct sos_option options[] = {
        {"-stat", .on = &only_statistics}, {"-type", .text = &wanted}, {0}};
    TRY(sos_parse(session, call->arguments, options, NULL, 0));
    TRY(check_handle_kind(wanted));
    struct sos_heap *heap = NULL;
    TRY(sos_heap(session, &heap));
    struct text *out = session->out;
    if (!only_statistics)
        text_print(out, "%16s %-12s %16s %8s %16s Type\n", "Handle", "Type", "Object", "Size",
                   "Data");
    DEFER(sos_statistics_deinit) struct sos_statistics statistics = sos_statistics_for(heap);
    size_t counts[HANDLE_KINDS] = {0};
    vec_each (handle, &heap->moment.handles) {
        TRY(session_check_interrupt(session));
        uint32_t object = graph_find(&heap->graph, handle->object);
        if (object == NO_OBJECT ||
            (wanted && strcasecmp(wanted, handle_kinds[handle->kind].name) != 0))
            continue;
        counts[handle->kind]++;
        sos_statistics_add(&statistics, object);
        if (!only_statistics)
            print_handle(out, &heap->graph, handle, object);
    }
    text_own_lines(out, only_statistics ? "" : "\n");
    sos_statistics_print(&statistics, out);
    text_print(out, "\nHandles:\n");
    for (size_t kind = 0; kind < HANDLE_KINDS; kind++)
        if (counts[kind])
            text_print(out, "    %-21s %zu\n", handle_kinds[kind].total, counts[kind]);
    return NULL;
}

static const struct prompt_command gchandles_command = {
    .names = "!gchandles",
    .group = PROMPT_DOTNET,
    .usage = "!gchandles [-stat] [-type KIND]",
    .summary = "list the handles that hold or pin objects",
    .run = run_gchandles,
};
REGISTER(prompt_commands, gchandles_command);

static void print_list(struct text *out, struct range list)
{
    text_print(out, " %s objects (%" PRIx64 "->%" PRIx64 ")\n",
               text_count((list.end - list.start) / CLR_WORD).string, list.start, list.end);
}

static void print_queues(struct text *out, const struct clr_gc *gc)
{
    vec_each (heap, &gc->heaps) {
        text_print(out, "Heap %td\n", heap - gc->heaps.items);
        for (int generation = 0; generation < CLR_FINALIZABLE_LISTS; generation++) {
            text_print(out, "generation %d has", generation);
            print_list(out, heap->finalizable[generation]);
        }
        text_print(out, "Ready for finalization");
        print_list(out, heap->ready);
        text_print(out, "------------------------------\n");
    }
}

// Dead, whether or not a collection has put it in the finalizer's queue yet.
static bool is_unrooted(struct sos_heap *heap, uint32_t object)
{
    if (!sos_is_live(heap, object))
        return true;
    const union map_value *root = map_find(&heap->reach.root_of, object);
    return root && heap->graph.roots.items[root->number].kind == ROOT_FINALIZER;
}

static struct error *run_finalizequeue(struct session *session, const struct prompt_call *call)
{
    bool only_ready = false, only_addresses = false;
    const struct sos_option options[] = {{"-allReady", .on = &only_ready},
                                         {"-short", .on = &only_addresses},
                                         {.name = "-stat"},
                                         {0}};
    TRY(sos_parse(session, call->arguments, options, NULL, 0));
    struct sos_heap *heap = NULL;
    TRY(sos_heap(session, &heap));
    DEFER(sos_statistics_deinit) struct sos_statistics statistics = sos_statistics_for(heap);
    vec_each (address, &heap->moment.finalizable) {
        uint32_t object = graph_find(&heap->graph, *address);
        if (object == NO_OBJECT || (only_ready && !is_unrooted(heap, object)))
            continue;
        sos_statistics_add(&statistics, object);
        if (only_addresses)
            text_print(session->out, "%012" PRIx64 "\n", *address);
    }
    if (only_addresses)
        return NULL;
    print_queues(session->out, &heap->moment.gc);
    text_print(session->out, "Statistics for all finalizable objects %s:\n",
               only_ready ? "that are no longer rooted"
                          : "(including all objects ready for finalization)");
    sos_statistics_print(&statistics, session->out);
    return NULL;
}

static const struct prompt_command finalizequeue_command = {
    .names = "!finalizequeue !fq",
    .group = PROMPT_DOTNET,
    .usage = "!finalizequeue [-allReady] [-short]",
    .summary = "count the objects whose finalizers have yet to run",
    .run = run_finalizequeue,
};
REGISTER(prompt_commands, finalizequeue_command);
