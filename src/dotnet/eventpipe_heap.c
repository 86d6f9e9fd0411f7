#include "dotnet/eventpipe_heap.h"

#include <inttypes.h>

#include "base/strings.h"
#include "dotnet/eventpipe.h"
#include "dotnet/gc_events.h"
#include "dotnet/rundown.h"
#include "format/type_name.h"

enum {
    NODE_SIZE = 32,
    EDGE_SIZE = 12,
    LARGE_OBJECT_SIZE = 85000,
    TYPE_IS_DELEGATE = 1,
    TYPE_IS_FINALIZABLE = 2,
    TYPE_IS_ARRAY = 8,
    ROOT_ON_STACK = 0,
    ROOT_IN_FINALIZER_QUEUE = 1,
    ROOT_IN_HANDLE = 2,
    ROOT_PINS = 1,
    ROOT_IS_WEAK = 2,
};

// Nodes and edges come in separate batches, and either may be ahead of the other.
struct queue {
    struct buffer records;
    uint32_t next_batch;
};

struct type_facts {
    const char *name;
    uint64_t module;
    unsigned flags;
};

struct eventpipe_heap {
    struct graph *graph;
    struct queue nodes, edges;
    uint64_t edges_owed; // to the object added last
    uint64_t walk_ns;    // when the first node was sent
    uint64_t walk_thread;
    bool began, ended, has_gap;
    struct map type_facts;   // by the runtime's id; they may come after their objects
    struct map type_indexes; // in the graph, plus one
    u64_vec suspensions, restarts;
    struct rundown rundown;
    struct buffer text, name;
    struct arena arena;
};

struct eventpipe_heap *eventpipe_heap_create(struct graph *graph)
{
    struct eventpipe_heap *heap = xcalloc(1, sizeof *heap);
    heap->graph = graph;
    return heap;
}

void eventpipe_heap_destroy(struct eventpipe_heap *heap)
{
    if (!heap)
        return;
    buffer_deinit(&heap->nodes.records);
    buffer_deinit(&heap->edges.records);
    map_deinit(&heap->type_facts);
    map_deinit(&heap->type_indexes);
    vec_deinit(&heap->suspensions);
    vec_deinit(&heap->restarts);
    rundown_deinit(&heap->rundown);
    buffer_deinit(&heap->text);
    buffer_deinit(&heap->name);
    arena_deinit(&heap->arena);
    free(heap);
}

bool eventpipe_heap_ended(const struct eventpipe_heap *heap)
{
    return heap->ended;
}

static void take_types(struct eventpipe_heap *heap, struct cursor *c)
{
    uint32_t count = cursor_le32(c);
    cursor_le16(c); // runtime instance
    for (; count && !c->failed; count--) {
        struct type_facts *type = ARENA_NEW(&heap->arena, struct type_facts);
        map_slot(&heap->type_facts, cursor_le64(c))->pointer = type;
        type->module = cursor_le64(c);
        cursor_le32(c); // token
        uint32_t flags = cursor_le32(c);
        cursor_u8(c); // element type
        const char *name = type_name_normalise(nettrace_string(c, &heap->text), &heap->name);
        type->name = *name ? arena_strdup(&heap->graph->arena, name) : NULL;
        type->flags = (type_name_flags(name) & TYPE_STRING) |
                      (flags & TYPE_IS_DELEGATE ? TYPE_DELEGATE : 0) |
                      (flags & TYPE_IS_FINALIZABLE ? TYPE_FINALIZABLE : 0) |
                      (flags & TYPE_IS_ARRAY ? TYPE_ARRAY : 0);
        cursor_bytes(c, (uint64_t)cursor_le32(c) * 8); // type arguments
    }
}

// Returns the number of records.
static uint32_t read_batch_header(struct cursor *c, uint32_t *batch)
{
    *batch = cursor_le32(c);
    uint32_t count = cursor_le32(c);
    cursor_le16(c); // runtime instance
    return count;
}

static enum root_kind root_kind_of(uint8_t place, uint32_t flags)
{
    switch (place) {
    case ROOT_ON_STACK:
        return ROOT_STACK;
    case ROOT_IN_FINALIZER_QUEUE:
        return ROOT_FINALIZER;
    case ROOT_IN_HANDLE:
        return flags & ROOT_PINS ? ROOT_PINNED : ROOT_HANDLE;
    default:
        return ROOT_OTHER;
    }
}

// A stack root's `slot` is its method's id until name_stack_roots() has run.
static void take_roots(struct eventpipe_heap *heap, struct cursor *c)
{
    uint32_t batch;
    for (uint32_t count = read_batch_header(c, &batch); count && !c->failed; count--) {
        struct graph_root root = {.address = cursor_le64(c)};
        uint8_t place = cursor_u8(c);
        uint32_t flags = cursor_le32(c);
        root.slot = cursor_le64(c);
        root.kind = root_kind_of(place, flags);
        if (!(flags & ROOT_IS_WEAK))
            graph_add_root(heap->graph, &root);
    }
}

static void take_dependent_handles(struct eventpipe_heap *heap, struct cursor *c)
{
    uint32_t batch;
    for (uint32_t count = read_batch_header(c, &batch); count && !c->failed; count--) {
        uint64_t key = cursor_le64(c), value = cursor_le64(c);
        cursor_le64(c); // the handle
        graph_add_late_edge(heap->graph, key, value);
    }
}

static void take_statics(struct eventpipe_heap *heap, struct cursor *c)
{
    uint32_t count = cursor_le32(c);
    cursor_bytes(c, 8 + 2); // domain and runtime instance
    for (; count && !c->failed; count--) {
        struct graph_root root = {.kind = ROOT_STATIC, .slot = cursor_le64(c)};
        root.address = cursor_le64(c);
        cursor_bytes(c, 8 + 4); // the value's type, and flags
        root.name = nettrace_string(c, &heap->text);
        graph_add_root(heap->graph, &root);
    }
}

static void enqueue(struct eventpipe_heap *heap, struct queue *queue, struct cursor *c,
                    size_t record_size)
{
    uint32_t batch;
    uint64_t size = (uint64_t)read_batch_header(c, &batch) * record_size;
    const uint8_t *records = cursor_bytes(c, size);
    heap->has_gap |= batch != queue->next_batch++;
    if (records && !heap->has_gap)
        buffer_append(&queue->records, records, size);
}

static void dequeue(struct queue *queue, size_t size)
{
    if (!size)
        return;
    memmove(queue->records.data, queue->records.data + size, queue->records.size - size);
    buffer_truncate(&queue->records, queue->records.size - size);
}

static void add_object(struct eventpipe_heap *heap, struct cursor *node)
{
    uint64_t address = cursor_le64(node), size = cursor_le64(node), type = cursor_le64(node);
    heap->edges_owed = cursor_le64(node);
    union map_value *index = map_slot(&heap->type_indexes, type);
    if (!index->number)
        index->number = graph_add_type(heap->graph, &(struct graph_type){.handle = type}) + 1;
    graph_add_object(heap->graph, address, (uint32_t)index->number - 1, size,
                     size >= LARGE_OBJECT_SIZE ? GENERATION_LARGE : GENERATION_UNKNOWN);
}

static void pair_nodes_with_edges(struct eventpipe_heap *heap)
{
    struct cursor nodes = cursor_over(heap->nodes.records.data, heap->nodes.records.size);
    struct cursor edges = cursor_over(heap->edges.records.data, heap->edges.records.size);
    for (;;) {
        for (; heap->edges_owed && cursor_left(&edges); heap->edges_owed--) {
            graph_add_edge(heap->graph, cursor_le64(&edges));
            cursor_le32(&edges); // a field id that is always zero
        }
        if (heap->edges_owed || !cursor_left(&nodes))
            break;
        add_object(heap, &nodes);
    }
    dequeue(&heap->nodes, nodes.pos);
    dequeue(&heap->edges, edges.pos);
}

static void take_walk_event(struct eventpipe_heap *heap, const struct nettrace_event *event,
                            struct cursor *c)
{
    switch (event->kind->id) {
    case GC_EVENT_ROOTS:
        take_roots(heap, c);
        break;
    case GC_EVENT_DEPENDENT_HANDLES:
        take_dependent_handles(heap, c);
        break;
    case GC_EVENT_STATICS:
        take_statics(heap, c);
        break;
    case GC_EVENT_NODES:
        if (!heap->began) {
            heap->began = true;
            heap->walk_ns = event->ns;
            heap->walk_thread = event->thread;
        }
        enqueue(heap, &heap->nodes, c, NODE_SIZE);
        pair_nodes_with_edges(heap);
        break;
    case GC_EVENT_EDGES:
        enqueue(heap, &heap->edges, c, EDGE_SIZE);
        pair_nodes_with_edges(heap);
        break;
    case GC_EVENT_END:
        heap->ended = heap->began && event->thread == heap->walk_thread;
        break;
    default:
        break;
    }
}

struct error *eventpipe_heap_take(void *context, const struct nettrace_event *event)
{
    struct eventpipe_heap *heap = context;
    if (rundown_take(&heap->rundown, event) ||
        !string_equal(event->kind->provider, EVENTPIPE_RUNTIME))
        return NULL;
    struct cursor c = event->payload;
    if (event->kind->id == GC_EVENT_TYPES)
        take_types(heap, &c);
    else if (event->kind->id == GC_EVENT_SUSPENDING)
        vec_push(&heap->suspensions, event->ns);
    else if (event->kind->id == GC_EVENT_RESTARTED)
        vec_push(&heap->restarts, event->ns);
    else if (!heap->ended) // another tool may cause a second walk
        take_walk_event(heap, event, &c);
    return c.failed ? error_new("an event of kind %u is cut short", event->kind->id) : NULL;
}

static void name_types(struct eventpipe_heap *heap)
{
    struct graph *graph = heap->graph;
    size_t unnamed = 0;
    vec_each (type, &graph->types) {
        const struct type_facts *facts = map_get(&heap->type_facts, type->handle);
        if (!facts || !facts->name) {
            type->name = arena_printf(&graph->arena, "Type(%#" PRIx64 ")", type->handle);
            unnamed++;
            continue;
        }
        type->name = facts->name;
        type->flags = facts->flags;
        type->module =
            arena_strdup(&graph->arena, map_get(&heap->rundown.module_paths, facts->module));
    }
    if (unnamed)
        graph_warn(graph, "The runtime did not name %zu types: another tool may be tracing it.",
                   unnamed);
}

static void name_stack_roots(struct eventpipe_heap *heap)
{
    vec_each (root, &heap->graph->roots) {
        if (root->kind != ROOT_STACK)
            continue;
        const char *method = map_get(&heap->rundown.method_names, root->slot);
        root->name = arena_strdup(&heap->graph->arena, method);
        root->slot = 0;
    }
}

static uint64_t pause_around_walk(const struct eventpipe_heap *heap)
{
    uint64_t from = 0, to = UINT64_MAX;
    vec_each (ns, &heap->suspensions)
        if (*ns <= heap->walk_ns)
            from = MAX(from, *ns);
    vec_each (ns, &heap->restarts)
        if (*ns >= heap->walk_ns)
            to = MIN(to, *ns);
    return to == UINT64_MAX ? 0 : to - from;
}

static struct error *check_whole(const struct eventpipe_heap *heap,
                                 const struct nettrace_summary *stream)
{
    if (stream->lost)
        return error_new("the runtime lost %" PRIu64 " events, as the heap outgrew its buffer",
                         stream->lost);
    if (!stream->complete)
        return error_new("the snapshot broke off: the process may have exited");
    if (!heap->began)
        return error_new("the runtime did not walk its heap");
    if (!heap->ended || heap->has_gap || heap->edges_owed || heap->nodes.records.size ||
        heap->edges.records.size)
        return error_new("events of the snapshot were lost");
    return NULL;
}

struct error *eventpipe_heap_finish(struct eventpipe_heap *heap,
                                    const struct nettrace_summary *stream)
{
    TRY(error_remedy(check_whole(heap, stream),
                     "try again, or allow ptrace or use `hindcast dump`, which lose nothing"));
    name_types(heap);
    name_stack_roots(heap);
    heap->graph->live_only = true;
    heap->graph->pause_ns = pause_around_walk(heap);
    return graph_finish(heap->graph);
}
