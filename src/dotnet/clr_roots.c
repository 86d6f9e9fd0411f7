#include "dotnet/clr_roots.h"

enum {
    STATICS_ARRAY_LIMIT = 1 << 20,
    SCAN_LIMIT = 64 * 1024,
    WHOLE_SCAN_LIMIT = 8 << 20,
};

void clr_roots_prepare(struct clr *clr, struct clr_roots *roots)
{
    clr_find_statics(clr, &roots->statics);
    vec_each (entry, &roots->statics)
        if (entry->slot)
            map_slot(&roots->static_slots, entry->slot);
}

static void add(struct clr_roots *roots, struct clr_root root)
{
    if (root.root.address)
        vec_push(&roots->found, root);
}

static void add_static(struct clr *clr, struct clr_roots *roots, const struct clr_static *entry,
                       uint64_t slot, int64_t thread)
{
    struct graph_root root = {ROOT_STATIC, .address = clr_word(clr, slot), .slot = slot,
                              .thread = thread};
    add(roots, (struct clr_root){root, .field = entry});
}

static void find_thread_statics(struct clr *clr, const struct clr_thread *thread,
                                struct clr_roots *roots)
{
    const void *asked = NULL;
    uint64_t base = 0;
    vec_each (entry, &roots->statics) {
        if (entry->slot)
            continue;
        if (asked != entry->type)
            base = clr_static_bases(clr, entry->type, thread).references;
        asked = entry->type;
        if (base)
            add_static(clr, roots, entry, base + entry->field->data.offset, thread->id);
    }
}

// The runtime knows what a method holds only at the points where it may be stopped for a
// collection, and we stop it anywhere. So whatever a running thread's registers and innermost
// frames point to counts as held; the graph drops what is no object.
static void scan_thread(struct clr *clr, const struct clr_thread *thread, bool whole,
                        struct clr_roots *roots)
{
    const struct registers *registers = &clr_os_thread(clr, thread->data.os_id)->registers;
    const struct cpu_info *cpu = cpu_info(clr->view->cpu);
    uint64_t sp = registers->value[cpu->sp], pc = registers->value[cpu->pc];
    uint64_t end = sp + (whole ? WHOLE_SCAN_LIMIT : SCAN_LIMIT);
    DEFER(vec_deinit) clr_frame_vec frames = {0};
    clr_read_frames(clr, thread, whole ? SCAN_LIMIT : 2, &frames);
    vec_each (frame, &frames)
        if (frame->sp > sp && !whole)
            end = MIN(end, frame->sp);
    const struct region *stack = target_region_at(clr->view, sp);
    end = stack ? MIN(end, stack->end) : end;
    struct clr_root root = {{ROOT_STACK, .thread = thread->id}, .pc = pc};
    for (unsigned i = 0; i < cpu->pc; i++) {
        root.root.address = registers->value[i];
        add(roots, root);
    }
    size_t passed = 0;
    for (root.root.slot = ALIGN_DOWN(sp, CLR_WORD); root.root.slot < end;
         root.root.slot += CLR_WORD) {
        for (; passed < frames.count && frames.items[passed].sp <= root.root.slot; passed++)
            root.pc = frames.items[passed].pc;
        root.root.address = clr_word(clr, root.root.slot);
        add(roots, root);
    }
}

static void find_on_stack(struct clr *clr, const struct clr_thread *thread, struct clr_roots *roots)
{
    DEFER(vec_deinit) clr_reference_vec references = {0};
    bool was_sound = !dac_failure(clr->dac), whole = clr_read_references(clr, thread, &references);
    // .NET 10.0.0's DAC crashes on a thread that is in the middle of a throw.
    if (!whole && was_sound && dac_survive_crash(clr->dac)) {
        target_note(clr->target, "where the DAC cannot tell what a thread holds, all that its "
                                 "stack points to counts as held");
        scan_thread(clr, thread, true, roots);
        return;
    }
    roots->doubtful_threads += !whole;
    vec_each (held, &references) {
        struct graph_root root = {ROOT_STACK, .address = held->object, .slot = held->address,
                                  .thread = thread->id};
        add(roots, (struct clr_root){
                       root, .pc = held->source_kind == STACK_SOURCE_CODE ? held->source : 0});
    }
    if (thread->data.cooperative)
        scan_thread(clr, thread, false, roots);
}

static struct error *find_in_queue(struct clr *clr, const struct clr_heap *heap,
                                   struct clr_roots *roots)
{
    DEFER(vec_deinit) u64_vec ready = {0};
    TRY(clr_read_list(clr, heap->ready, &ready));
    for (size_t i = 0; i < ready.count; i++)
        add(roots, (struct clr_root){.root = {ROOT_FINALIZER, .address = ready.items[i],
                                              .slot = heap->ready.start + i * CLR_WORD}});
    return NULL;
}

static bool is_pinned(const struct clr_gc *gc, uint64_t object)
{
    vec_each (segment, &gc->segments)
        if (segment->generation == GENERATION_PINNED && object >= segment->start &&
            object < segment->end)
            return true;
    return false;
}

// The runtime keeps statics in pinned arrays. On .NET 8 those of generic classes cannot be named,
// but they lie among those that can.
static void find_unnamed_statics(struct clr *clr, const struct clr_gc *gc, uint64_t array,
                                 struct clr_roots *roots)
{
    if (clr_strip_marks(clr_word(clr, array)) != clr->globals.object_array || !is_pinned(gc, array))
        return;
    uint64_t first = array + 2 * (uint64_t)CLR_WORD;
    uint64_t end =
        first +
        MIN(clr_number(clr, array + CLR_LENGTH_AT, 4), (uint64_t)STATICS_ARRAY_LIMIT) * CLR_WORD;
    bool holds_statics = false;
    for (uint64_t slot = first; slot < end && !holds_statics; slot += CLR_WORD)
        holds_statics = map_find(&roots->static_slots, slot);
    for (uint64_t slot = first; slot < end && holds_statics; slot += CLR_WORD)
        if (!map_find(&roots->static_slots, slot) && clr_word(clr, slot)) {
            map_slot(&roots->static_slots, slot);
            add_static(clr, roots, NULL, slot, 0);
        }
}

struct error *clr_roots_find(struct clr *clr, const struct clr_gc *gc, struct clr_roots *roots)
{
    vec_each (entry, &roots->statics)
        if (entry->slot)
            add_static(clr, roots, entry, entry->slot, 0);
    vec_each (thread, &gc->threads) {
        if (thread->id) {
            find_thread_statics(clr, thread, roots);
            find_on_stack(clr, thread, roots);
        }
    }
    vec_each (heap, &gc->heaps)
        TRY(find_in_queue(clr, heap, roots));
    TRY(clr_read_handles(clr, gc, &roots->handles));
    vec_each (handle, &roots->handles)
        if (handle->is_strong && !clr->sos14)
            find_unnamed_statics(clr, gc, handle->object, roots);
    return NULL;
}

static void add_handle(const struct clr_handle *handle, struct graph *graph)
{
    static const char *const names[HANDLE_KINDS] = {
        [HANDLE_STRONG] = "strong handle",       [HANDLE_PINNED] = "pinned handle",
        [HANDLE_COUNTED] = "ref counted handle", [HANDLE_ASYNC_PINNED] = "async pinned handle",
        [HANDLE_SIZED] = "sized ref handle",
    };
    bool pins = handle->kind == HANDLE_PINNED || handle->kind == HANDLE_ASYNC_PINNED;
    if (handle->dependent)
        graph_add_late_edge(graph, handle->object, handle->dependent);
    if (handle->is_strong)
        graph_add_root(graph,
                       &(struct graph_root){pins ? ROOT_PINNED : ROOT_HANDLE, names[handle->kind],
                                            handle->object, .slot = handle->address});
}

void clr_roots_add(struct clr *clr, const struct clr_roots *roots, struct graph *graph)
{
    vec_each (found, &roots->found) {
        struct graph_root root = found->root;
        const struct clr_method *method = clr_method_at(clr, found->pc);
        root.name = found->field ? clr_static_name(clr, found->field)
                    : method     ? method->name
                                 : NULL;
        graph_add_root(graph, &root);
    }
    vec_each (handle, &roots->handles)
        add_handle(handle, graph);
    if (roots->doubtful_threads)
        graph_warn(graph,
                   "The stacks of %zu threads could not be read in full, so objects that only "
                   "they hold look unreachable.",
                   roots->doubtful_threads);
}

void clr_roots_deinit(struct clr_roots *roots)
{
    vec_deinit(&roots->statics);
    map_deinit(&roots->static_slots);
    vec_deinit(&roots->found);
    vec_deinit(&roots->handles);
}
