#include <math.h>

#include "base/cursor.h"
#include "base/strings.h"
#include "format/fast_serial.h"
#include "format/gcdump.h"
#include "format/type_name.h"

#define INVENTED_ADDRESSES (UINT64_C(1) << 60)

enum {
    OLDEST_VERSION = 9,
    NEWEST_VERSION = 10,
    SEGMENT_GENERATIONS = 5,
    UNDEFINED_TYPE = 0, // of a node that is referred to, but was never described
};

struct file_type {
    const char *name, *module;
    uint32_t size;
    uint32_t index; // in the graph, plus one
    struct tally tally;
};

struct segment {
    uint64_t start, end, generation_end[SEGMENT_GENERATIONS];
};

struct node {
    uint32_t index, size, children;
    struct file_type *type;
    struct cursor rest; // the children
};

struct reader {
    struct cursor file, offsets, blob, addresses, multipliers;
    struct graph *graph;
    VEC(struct file_type) types;
    VEC(struct segment) segments;
    struct string_map type_indexes;
    uint32_t count, root;
    float multiplier;
    const char *tool;
    struct arena arena;
};

struct object_type {
    const char *name; // NULL for a null object
    uint32_t version, oldest_reader;
};

static void reader_deinit(struct reader *reader)
{
    vec_deinit(&reader->types);
    vec_deinit(&reader->segments);
    string_map_deinit(&reader->type_indexes);
    arena_deinit(&reader->arena);
}

static const char *read_string(struct reader *reader, struct cursor *c)
{
    uint32_t length = cursor_le32(c);
    const char *bytes = length == UINT32_MAX ? NULL : (const char *)cursor_bytes(c, length);
    return bytes ? arena_strndup(&reader->arena, bytes, length) : NULL;
}

static void expect(struct cursor *c, enum fast_serial_tag tag)
{
    c->failed |= cursor_u8(c) != tag;
}

static struct object_type begin_object(struct reader *reader)
{
    struct cursor *c = &reader->file, earlier = *c;
    struct object_type type = {0};
    uint8_t tag = cursor_u8(c);
    if (tag == FAST_SERIAL_NULL)
        return type;
    c->failed |= tag != FAST_SERIAL_BEGIN && tag != FAST_SERIAL_BEGIN_PRIVATE;
    if (cursor_u8(c) == FAST_SERIAL_REFERENCE) {
        cursor_seek(&earlier, cursor_le32(c));
        c = &earlier;
        cursor_u8(c);
    }
    expect(c, FAST_SERIAL_NULL);
    type.version = cursor_le32(c);
    type.oldest_reader = cursor_le32(c);
    type.name = read_string(reader, c);
    expect(c, FAST_SERIAL_END);
    reader->file.failed |= c->failed;
    return type;
}

static struct cursor read_array(struct cursor *c, size_t item_size)
{
    return cursor_take(c, (uint64_t)cursor_le32(c) * item_size);
}

static struct error *read_graph(struct reader *reader)
{
    struct cursor *c = &reader->file;
    if (begin_object(reader).oldest_reader && !c->failed)
        return error_remedy(error_new("its type names are in separate symbol files"),
                            "open it with PerfView");
    cursor_le64(c); // total size
    reader->root = cursor_le32(c);
    for (uint32_t left = cursor_le32(c); left && !c->failed; left--) {
        struct file_type type = {.name = read_string(reader, c)};
        type.name = type.name ? type.name : "?";
        type.size = cursor_le32(c);
        type.module = read_string(reader, c);
        vec_push(&reader->types, type);
    }
    reader->offsets = read_array(c, 4);
    reader->blob = read_array(c, 1);
    reader->addresses = read_array(c, 8);
    reader->count = (uint32_t)(reader->offsets.size / 4);
    uint8_t tag = cursor_u8(c);
    if (tag == FAST_SERIAL_BYTE) {
        cursor_u8(c); // whether the process had 64 bits
        tag = cursor_u8(c);
    }
    c->failed |= tag != FAST_SERIAL_END || reader->root >= reader->count ||
                 reader->addresses.size / 8 != reader->count;
    return NULL;
}

static int compare_segments(const void *a, const void *b)
{
    return COMPARE(((const struct segment *)a)->start, ((const struct segment *)b)->start);
}

static void read_segments(struct reader *reader)
{
    struct cursor *c = &reader->file;
    if (!begin_object(reader).name)
        return;
    reader->graph->committed = cursor_le64(c);
    for (uint32_t left = cursor_le32(c); left && !c->failed; left--) {
        size_t generations = SEGMENT_GENERATIONS - !begin_object(reader).version;
        struct segment segment = {.start = cursor_le64(c)};
        segment.end = cursor_le64(c);
        for (size_t i = 0; i < generations; i++)
            segment.generation_end[i] = cursor_le64(c);
        expect(c, FAST_SERIAL_END);
        vec_push(&reader->segments, segment);
    }
    expect(c, FAST_SERIAL_END);
    vec_sort(&reader->segments, compare_segments);
}

// After an object that only PerfView writes, and that is of no use here.
static const char *read_tool(struct reader *reader, struct cursor c)
{
    expect(&c, FAST_SERIAL_SKIP_REGION);
    cursor_le32(&c);
    expect(&c, FAST_SERIAL_NULL);
    expect(&c, FAST_SERIAL_STRING);
    return read_string(reader, &c);
}

static void read_facts(struct reader *reader)
{
    struct cursor *c = &reader->file;
    cursor_u8(c); // 64 bits, again
    cursor_read(c, &reader->multiplier, sizeof reader->multiplier);
    cursor_le32(c);                // the same for sizes
    if (begin_object(reader).name) // an empty mark for a JavaScript heap
        expect(c, FAST_SERIAL_END);
    read_segments(reader);
    read_string(reader, c); // the collection's log
    int64_t ms = (int64_t)(cursor_le64(c) / GCDUMP_TICKS_PER_MS);
    reader->graph->taken_at = ms < GCDUMP_END_OF_TIME_MS ? MAX(ms - GCDUMP_UNIX_EPOCH_MS, 0) : 0;
    read_string(reader, c);     // machine
    read_string(reader, c);     // process
    cursor_bytes(c, 4 + 8 + 8); // its id, commit and working set
    reader->multipliers = read_array(c, sizeof(float));
    reader->tool = read_tool(reader, *c);
}

// Seven bits to a byte, the highest first, with a sign.
static uint32_t read_compressed(struct cursor *c)
{
    uint8_t byte = cursor_u8(c);
    uint32_t value = byte & 0x40 ? byte | ~0x7fU : byte & 0x7fU;
    while (byte & 0x80) {
        byte = cursor_u8(c);
        value = value << 7 | (byte & 0x7fU);
    }
    return value;
}

static uint64_t array_item(struct cursor array, uint32_t index, size_t size)
{
    cursor_bytes(&array, (uint64_t)index * size);
    return cursor_uint(&array, size);
}

static bool read_node(struct reader *reader, uint32_t index, struct node *node)
{
    *node = (struct node){.index = index, .rest = reader->blob};
    cursor_bytes(&node->rest, array_item(reader->offsets, index, 4));
    uint32_t code = read_compressed(&node->rest);
    if (code >> 1 >= reader->types.count)
        return false;
    node->type = &reader->types.items[code >> 1];
    node->size = code & 1 ? read_compressed(&node->rest) : node->type->size;
    node->children = read_compressed(&node->rest);
    return !node->rest.failed && node->children <= cursor_left(&node->rest);
}

static bool read_child(const struct reader *reader, struct node *node, uint32_t *child)
{
    *child = node->index + read_compressed(&node->rest);
    return !node->rest.failed && *child < reader->count;
}

// Some writers give no addresses.
static uint64_t address_of(const struct reader *reader, uint32_t index)
{
    uint64_t address = array_item(reader->addresses, index, 8);
    return address ? address : INVENTED_ADDRESSES + (uint64_t)index * 8;
}

static bool is_object(const struct reader *reader, const struct node *node)
{
    if (node->size)
        return true;
    return node->type != &reader->types.items[UNDEFINED_TYPE] && node->index != reader->root &&
           array_item(reader->addresses, node->index, 8);
}

static int compare_with_segment(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct segment *segment = item;
    return address < segment->start ? -1 : address >= segment->end;
}

static enum generation generation_at(const struct reader *reader, uint64_t address)
{
    const struct segment *segment = vec_search(&reader->segments, &address, compare_with_segment);
    for (int i = SEGMENT_GENERATIONS - 1; segment && i >= 0; i--)
        if (address < segment->generation_end[i])
            return (enum generation)i;
    return GENERATION_UNKNOWN;
}

// The file has a type for each range of sizes of an array or string; the graph has one.
static uint32_t graph_type_for(struct reader *reader, struct file_type *type)
{
    if (!type->index) {
        DEFER(buffer_deinit) struct buffer name = {0};
        type_name_normalise(type->name, &name);
        SCOPED(free)
        char *key = xasprintf("%s!%s", type->module ? type->module : "", buffer_text(&name));
        union map_value *index = string_map_slot(&reader->type_indexes, key, strlen(key));
        struct graph_type added = {.name = buffer_text(&name),
                                   .module = type->module,
                                   .flags = type_name_flags(buffer_text(&name))};
        if (!index->number)
            index->number = graph_add_type(reader->graph, &added) + 1;
        type->index = (uint32_t)index->number;
    }
    return type->index - 1;
}

static bool add_objects(struct reader *reader)
{
    uint64_t children = 0; // nodes that share bytes must not multiply the work
    for (uint32_t i = 0, child; i < reader->count; i++) {
        struct node node;
        if (!read_node(reader, i, &node) || (children += node.children) > reader->blob.size)
            return false;
        if (!is_object(reader, &node))
            continue;
        uint64_t address = address_of(reader, i);
        graph_add_object(reader->graph, address, graph_type_for(reader, node.type), node.size,
                         generation_at(reader, address));
        node.type->tally.count++;
        node.type->tally.bytes += node.size;
        for (uint32_t left = reader->graph->totals_only ? 0 : node.children; left; left--) {
            if (!read_child(reader, &node, &child))
                return false;
            graph_add_edge(reader->graph, address_of(reader, child));
        }
    }
    return true;
}

struct root_group {
    uint32_t node;
    enum root_kind kind;
    const char *name;
};

static const char *name_inside(struct reader *reader, const char *label, const char *prefix)
{
    const char *name = label + strlen(prefix);
    return arena_strndup(&reader->arena, name, strlen(name) - string_ends(name, "]"));
}

// A group that says nothing of its own is of its parent's kind.
static void classify_group(struct reader *reader, const char *label, struct root_group *group)
{
    static const struct {
        const char *pattern;
        enum root_kind kind;
    } kinds[] = {
        {"*static var*", ROOT_STATIC}, {"*local var*", ROOT_STACK}, {"*finaliz*", ROOT_FINALIZER},
        {"*pinn*", ROOT_PINNED},       {"*dependent*", ROOT_OTHER}, {"*other*", ROOT_OTHER},
        {"*handle*", ROOT_HANDLE},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (wildcard_match(kinds[i].pattern, label, true)) {
            group->kind = kinds[i].kind;
            break;
        }
    }
    group->name = NULL;
    if (string_starts(label, "[local var ")) {
        group->name = name_inside(reader, label, "[local var ");
    } else if (string_starts(label, "[static var ")) {
        group->name = name_inside(reader, label, "[static var ");
        // That tool puts the value's type where the field's class belongs.
        const char *dot = strrchr(group->name, '.');
        if (dot && string_equal(reader->tool, "dotnet-gcdump"))
            group->name = dot + 1;
    } else if (group->kind == ROOT_OTHER && string_starts(label, "[")) {
        group->name = name_inside(reader, label, "[");
    }
}

static bool add_roots(struct reader *reader)
{
    DEFER(vec_deinit) VEC(struct root_group) groups = {0};
    DEFER(map_deinit) struct map seen = {0};
    vec_push(&groups, (struct root_group){.node = reader->root, .kind = ROOT_OTHER});
    for (size_t i = 0; i < groups.count; i++) {
        struct root_group group = groups.items[i];
        struct node node, child;
        if (!read_node(reader, group.node, &node))
            return false;
        if (string_starts(node.type->name, "[not reachable")) {
            reader->graph->live_only &= !node.children;
            continue;
        }
        classify_group(reader, node.type->name, &group);
        for (uint32_t left = node.children; left; left--) {
            if (!read_child(reader, &node, &group.node) || !read_node(reader, group.node, &child))
                return false;
            if (is_object(reader, &child))
                graph_add_root(reader->graph,
                               &(struct graph_root){.kind = group.kind,
                                                    .name = group.name,
                                                    .address = address_of(reader, group.node)});
            else if (!map_slot(&seen, group.node)->number++)
                vec_push(&groups, group);
        }
    }
    return true;
}

// PerfView keeps only a sample of a large heap, and says by how much to scale each type.
static void scale_sample(struct reader *reader)
{
    if (!(reader->multiplier > 1))
        return;
    graph_warn(reader->graph,
               "This .gcdump holds about one object in %.1f. Counts and sizes are scaled up from "
               "that sample; retained sizes and paths cover the sample alone.",
               (double)reader->multiplier);
    vec_each (type, &reader->types) {
        float multiplier = reader->multiplier;
        if (cursor_left(&reader->multipliers))
            cursor_read(&reader->multipliers, &multiplier, sizeof multiplier);
        if (!type->index || !(multiplier > 1))
            continue;
        double more = fmin(multiplier - 1, 1e6);
        struct tally missing = {(uint64_t)llround((double)type->tally.count * more),
                                (uint64_t)llround((double)type->tally.bytes * more)};
        graph_add_totals(reader->graph, type->index - 1, missing, GENERATION_UNKNOWN);
    }
}

bool gcdump_recognise(const void *data, size_t size)
{
    static const char type[] = "GCHeapDump";
    size_t length = sizeof FAST_SERIAL_SIGNATURE - 1;
    return size >= length && !memcmp(data, FAST_SERIAL_SIGNATURE, length) &&
           memmem(data, MIN(size, 256), type, sizeof type - 1);
}

// References go by address, so those to one such object lead to the other.
static void warn_of_shared_addresses(struct graph *graph)
{
    for (uint32_t i = 0; !graph->totals_only && i < graph->count; i++) {
        if (graph_find(graph, graph->address[i]) == i)
            continue;
        graph_warn(graph, "Some objects in the .gcdump share an address, so paths and retained "
                          "sizes may be wrong.");
        return;
    }
}

struct error *gcdump_read(const void *data, size_t size, struct graph *graph)
{
    if (!gcdump_recognise(data, size))
        return error_new("not a .gcdump file");
    DEFER(reader_deinit) struct reader reader = {.file = cursor_over(data, size), .graph = graph};
    cursor_bytes(&reader.file, sizeof FAST_SERIAL_SIGNATURE - 1);
    struct object_type type = begin_object(&reader);
    if (!reader.file.failed &&
        (type.version < OLDEST_VERSION || type.oldest_reader > NEWEST_VERSION))
        return error_remedy(error_new("version %u of .gcdump is not supported", type.version),
                            "open it with PerfView, or collect it again with `hindcast snapshot`");
    TRY(read_graph(&reader));
    read_facts(&reader);
    static const char remedy[] = "copy it again in binary mode, or collect another";
    if (reader.file.failed)
        return error_remedy(
            error_new("the .gcdump is cut short or damaged at offset %#zx", reader.file.pos),
            remedy);
    graph->live_only = true;
    if (!add_objects(&reader) || !add_roots(&reader))
        return error_remedy(error_new("an object in the .gcdump is damaged"), remedy);
    if (!graph->types.count)
        return error_remedy(error_new("the .gcdump holds no objects, so its collection failed"),
                            "collect another with `hindcast snapshot`");
    if (string_equal(reader.tool, "dotnet-gcdump") && reader.count >= 10000000)
        graph_warn(graph, "dotnet-gcdump stops at 10 million objects, so part of this heap is "
                          "probably missing.");
    scale_sample(&reader);
    TRY(graph_finish(graph));
    warn_of_shared_addresses(graph);
    return NULL;
}
