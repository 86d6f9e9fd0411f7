#include <endian.h>
#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "format/fast_serial.h"
#include "format/gcdump.h"

enum {
    FLUSH_SIZE = 1 << 20,
    SEGMENT_GENERATIONS = 5,
    SEGMENT_GAP = 1 << 20, // smaller than any region, so no segment spans another
};

// A node of the tree of roots.
struct group {
    const char *label;
    VEC(uint32_t) children;
};

struct segment {
    uint64_t start, end;
    enum generation generation;
};

// Nodes: the live objects, then the groups. Types: "UNDEFINED", the graph's, then the groups'.
struct writer {
    const struct graph *graph;
    uint32_t *node_of; // NO_OBJECT for garbage
    uint32_t live;
    uint32_t *type_sizes; // of the first object
    uint64_t total_size;
    VEC(struct group) groups;
    struct string_map group_by_label;
    VEC(uint32_t) offsets;
    struct buffer blob, out;
    int fd, failure; // an errno
    uint64_t flushed;
};

static void writer_deinit(struct writer *writer)
{
    free(writer->node_of);
    free(writer->type_sizes);
    vec_each (group, &writer->groups)
        vec_deinit(&group->children);
    vec_deinit(&writer->groups);
    string_map_deinit(&writer->group_by_label);
    vec_deinit(&writer->offsets);
    buffer_deinit(&writer->blob);
    buffer_deinit(&writer->out);
}

static void number_live_objects(struct writer *writer)
{
    const struct graph *graph = writer->graph;
    uint32_t *marks = writer->node_of = xcalloc((size_t)graph->count + 1, sizeof *marks);
    DEFER(vec_deinit) VEC(uint32_t) work = {0};
    vec_each (root, &graph->roots) {
        marks[root->object] = 1;
        vec_push(&work, root->object);
    }
    while (work.count) {
        uint32_t from = work.items[--work.count];
        for (uint32_t edge = graph->first_edge[from]; edge < graph->first_edge[from + 1]; edge++) {
            uint32_t to = graph->edges[edge];
            if (!marks[to])
                vec_push(&work, to);
            marks[to] = 1;
        }
    }
    for (uint32_t i = 0; i < graph->count; i++)
        writer->node_of[i] = marks[i] ? writer->live++ : NO_OBJECT;
}

static size_t group_under(struct writer *writer, size_t parent, const char *label)
{
    union map_value *index = string_map_slot(&writer->group_by_label, label, strlen(label));
    if (!index->number) {
        index->number = writer->groups.count;
        vec_push(&writer->groups.items[parent].children, writer->live + (uint32_t)index->number);
        label = string_map_intern(&writer->group_by_label, label, strlen(label));
        vec_push(&writer->groups, (struct group){.label = label});
    }
    return index->number;
}

static void group_roots(struct writer *writer)
{
    static const char *const labels[ROOT_KIND_COUNT] = {
        [ROOT_STATIC] = "[static vars]",     [ROOT_HANDLE] = "[strong Handles]",
        [ROOT_PINNED] = "[pinning Handles]", [ROOT_STACK] = "[local vars]",
        [ROOT_OTHER] = "[other Handles]",    [ROOT_FINALIZER] = "[finalizer Handles]",
    };
    vec_push(&writer->groups, (struct group){.label = "[.NET Roots]"});
    vec_each (root, &writer->graph->roots) {
        bool is_variable = root->kind == ROOT_STATIC || root->kind == ROOT_STACK;
        size_t group = is_variable ? 0 : group_under(writer, 0, "[other roots]");
        group = group_under(writer, group, labels[root->kind]);
        if (is_variable && root->name) {
            SCOPED(free)
            char *label =
                xasprintf("[%s var %s]", root->kind == ROOT_STACK ? "local" : "static", root->name);
            group = group_under(writer, group, label);
        }
        vec_push(&writer->groups.items[group].children, writer->node_of[root->object]);
    }
}

// Seven bits to a byte, the highest first, with a sign.
static void put_compressed(struct buffer *blob, int64_t value)
{
    int more = 0;
    while (value >> (7 * more + 6) != 0 && value >> (7 * more + 6) != -1)
        more++;
    uint8_t *bytes = buffer_extend(blob, more + 1);
    for (int i = 0; i <= more; i++)
        bytes[i] = (uint8_t)((value >> 7 * (more - i) & 0x7f) | (i < more ? 0x80 : 0));
}

static void encode_object(struct writer *writer, uint32_t object)
{
    const struct graph *graph = writer->graph;
    struct buffer *blob = &writer->blob;
    uint32_t size = (uint32_t)MIN(graph_size(graph, object), INT32_MAX);
    uint32_t *usual_size = &writer->type_sizes[graph->type[object]];
    if (!*usual_size)
        *usual_size = size;
    writer->total_size += size;
    bool has_size = size != *usual_size || !size;
    vec_push(&writer->offsets, (uint32_t)blob->size);
    put_compressed(blob, (graph->type[object] + 1) << 1 | has_size);
    if (has_size)
        put_compressed(blob, size);
    uint32_t first = graph->first_edge[object], end = graph->first_edge[object + 1];
    put_compressed(blob, end - first);
    for (uint32_t edge = first; edge < end; edge++)
        put_compressed(blob,
                       (int64_t)writer->node_of[graph->edges[edge]] - writer->node_of[object]);
}

static void encode_nodes(struct writer *writer)
{
    const struct graph *graph = writer->graph;
    writer->type_sizes = xcalloc(graph->types.count + 1, sizeof *writer->type_sizes);
    buffer_append(&writer->blob, "\0", 2); // readers take offset 0 for an undefined node
    for (uint32_t object = 0; object < graph->count; object++)
        if (writer->node_of[object] != NO_OBJECT)
            encode_object(writer, object);
    for (size_t i = 0; i < writer->groups.count; i++) {
        const struct group *group = &writer->groups.items[i];
        vec_push(&writer->offsets, (uint32_t)writer->blob.size);
        put_compressed(&writer->blob, (int64_t)(1 + graph->types.count + i) << 1);
        put_compressed(&writer->blob, (int64_t)group->children.count);
        vec_each (child, &group->children)
            put_compressed(&writer->blob, (int64_t)*child - (int64_t)(writer->live + i));
    }
}

static void write_out(struct writer *writer, const struct buffer *bytes)
{
    if (!writer->failure && !fd_write_all(writer->fd, bytes->data, bytes->size))
        writer->failure = errno;
    writer->flushed += bytes->size;
}

static void flush(struct writer *writer)
{
    write_out(writer, &writer->out);
    buffer_truncate(&writer->out, 0);
}

static void put(struct writer *writer, uint64_t value, size_t size)
{
    value = htole64(value);
    buffer_append(&writer->out, &value, size);
    if (writer->out.size >= FLUSH_SIZE)
        flush(writer);
}

static uint64_t position(const struct writer *writer)
{
    return writer->flushed + writer->out.size;
}

static void put_string(struct writer *writer, const char *text)
{
    put(writer, text ? strlen(text) : UINT32_MAX, 4);
    buffer_puts(&writer->out, text ? text : "");
}

static void begin_object(struct writer *writer, const char *type, uint32_t version,
                         uint32_t oldest_reader)
{
    put(writer, FAST_SERIAL_BEGIN, 1);
    put(writer, FAST_SERIAL_BEGIN, 1);
    put(writer, FAST_SERIAL_NULL, 1);
    put(writer, version, 4);
    put(writer, oldest_reader, 4);
    put_string(writer, type);
    put(writer, FAST_SERIAL_END, 1);
}

static void put_type(struct writer *writer, const char *name, uint32_t size, const char *module)
{
    put_string(writer, name);
    put(writer, size, 4);
    put_string(writer, module);
}

static void put_graph(struct writer *writer)
{
    const struct graph *graph = writer->graph;
    begin_object(writer, "Graphs.MemoryGraph", 1, 0);
    put(writer, writer->total_size, 8);
    put(writer, writer->live, 4); // the root
    put(writer, 1 + graph->types.count + writer->groups.count, 4);
    put_type(writer, "UNDEFINED", 0, NULL);
    for (size_t i = 0; i < graph->types.count; i++)
        put_type(writer, graph->types.items[i].name, writer->type_sizes[i],
                 graph->types.items[i].module);
    vec_each (group, &writer->groups)
        put_type(writer, group->label, 0, NULL);

    put(writer, writer->offsets.count, 4);
    vec_each (offset, &writer->offsets)
        put(writer, *offset, 4);
    put(writer, writer->blob.size, 4);
    flush(writer);
    write_out(writer, &writer->blob);

    put(writer, writer->offsets.count, 4);
    for (uint32_t object = 0; object < graph->count; object++)
        if (writer->node_of[object] != NO_OBJECT)
            put(writer, graph->address[object], 8);
    for (size_t i = 0; i < writer->groups.count; i++)
        put(writer, 0, 8);
    put(writer, FAST_SERIAL_BYTE, 1);
    put(writer, true, 1); // 64 bits
    put(writer, FAST_SERIAL_END, 1);
}

// The format knows generations only as ranges of addresses.
static void put_segments(struct writer *writer)
{
    const struct graph *graph = writer->graph;
    DEFER(vec_deinit) VEC(struct segment) segments = {0};
    for (uint32_t i = 0; i < graph->count; i++) {
        struct segment own = {graph->address[i], graph->address[i] + graph_size(graph, i),
                              graph->generation[i]};
        if (own.generation > GENERATION_PINNED)
            continue;
        bool follows = segments.count && graph->generation[i - 1] == own.generation &&
                       own.start - vec_last(&segments)->end < SEGMENT_GAP;
        if (follows)
            vec_last(&segments)->end = own.end;
        else
            vec_push(&segments, own);
    }
    begin_object(writer, "DotNetHeapInfo", 0, 0);
    put(writer, graph->committed, 8);
    put(writer, segments.count, 4);
    vec_each (segment, &segments) {
        begin_object(writer, "GCHeapDumpSegment", 1, 1);
        put(writer, segment->start, 8);
        put(writer, segment->end, 8);
        for (unsigned generation = 0; generation < SEGMENT_GENERATIONS; generation++)
            put(writer, generation == segment->generation ? segment->end : 0, 8);
        put(writer, FAST_SERIAL_END, 1);
    }
    put(writer, FAST_SERIAL_END, 1);
}

static void put_file(struct writer *writer)
{
    const struct graph *graph = writer->graph;
    const float unsampled[] = {1, 1};
    buffer_append(&writer->out, FAST_SERIAL_SIGNATURE, sizeof FAST_SERIAL_SIGNATURE - 1);
    begin_object(writer, "GCHeapDump", 10, 8);
    put_graph(writer);
    put(writer, true, 1); // 64 bits
    buffer_append(&writer->out, unsampled, sizeof unsampled);
    put(writer, FAST_SERIAL_NULL, 1); // not JavaScript
    put_segments(writer);
    put_string(writer, graph->runtime); // the collection's log
    put(writer,
        graph->taken_at ? (graph->taken_at + GCDUMP_UNIX_EPOCH_MS) * GCDUMP_TICKS_PER_MS : 0, 8);
    put_string(writer, NULL); // machine
    put_string(writer, NULL); // process
    put(writer, 0, 4);        // its id
    put(writer, 0, 8);        // commit
    put(writer, 0, 8);        // working set
    put(writer, 0, 4);        // multipliers by type

    put(writer, FAST_SERIAL_SKIP_REGION, 1); // COM objects: none, ending at forward reference 0
    put(writer, 0, 4);
    put(writer, FAST_SERIAL_NULL, 1);
    uint64_t region_end = position(writer);
    put(writer, FAST_SERIAL_STRING, 1);
    put_string(writer, "hindcast");
    put(writer, FAST_SERIAL_END, 1);
    put(writer, FAST_SERIAL_END, 1); // of all objects

    uint64_t references = position(writer);
    put(writer, 1, 4);
    put(writer, region_end, 4);
    uint64_t trailer = position(writer);
    put(writer, references, 4);
    put(writer, trailer, 4);
    flush(writer);
}

struct error *gcdump_write(const struct graph *graph, int fd)
{
    if (graph->totals_only)
        return error_remedy(error_new("a .gcdump needs objects, and this source has only totals"),
                            "name a process, a dump or a snapshot");
    if (!graph->roots.count)
        return error_remedy(error_new("a .gcdump holds what the roots reach, and none was found"),
                            "take the dump or snapshot again");
    DEFER(writer_deinit) struct writer writer = {.graph = graph, .fd = fd};
    number_live_objects(&writer);
    group_roots(&writer);
    encode_nodes(&writer);
    if (writer.blob.size > INT32_MAX)
        return error_remedy(error_new("a .gcdump has room for only 2 GB of references"),
                            "give the file a name that does not end in .gcdump");
    put_file(&writer);
    errno = writer.failure;
    return errno ? error_remedy(error_errno("cannot write"), "free some space") : NULL;
}
