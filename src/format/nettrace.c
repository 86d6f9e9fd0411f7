// The specification is NetTraceFormat_v5.md in Microsoft's perfview repository.
#include "format/nettrace.h"

#include <inttypes.h>

#include "base/map.h"
#include "base/strings.h"
#include "format/fast_serial.h"

#define MAGIC "Nettrace"

enum {
    NEWEST_VERSION = 5, // of the Trace object, which is that of the format
    NEWEST_BLOCK_VERSION = 2,
    TRACE_OBJECT_SIZE = 48,
    LONGEST_TYPE_NAME = 64,
    LARGEST_BLOCK = 64 << 20, // the runtime writes 100 KB
    DEEPEST_FIELD = 16,
    BLOCK_IS_COMPRESSED = 1,
};

enum header_flag {
    HAS_KIND = 1 << 0,
    HAS_CAPTURE = 1 << 1,
    HAS_THREAD = 1 << 2,
    HAS_STACK = 1 << 3,
    HAS_ACTIVITY = 1 << 4,
    HAS_RELATED_ACTIVITY = 1 << 5,
    HAS_SIZE = 1 << 7,
};

enum {
    TYPE_OBJECT = 1,
    GUID_SIZE = 16,
};

struct header {
    uint32_t kind, sequence, stack, size;
    uint64_t capture_thread, thread, ticks;
};

struct nettrace {
    nettrace_handler *handler;
    void *context;
    struct nettrace_summary summary;
    struct buffer pending; // the start of an object whose end has yet to come
    uint64_t offset;       // of `pending` in the stream
    uint64_t first_tick, ticks_per_second;
    size_t pointer_size;
    struct map kinds;     // by metadata id
    struct map sequences; // the last sequence number, by capturing thread
    struct map stacks;    // by id: the offset in stack_bytes of a length and the addresses
    struct buffer stack_bytes, scratch;
    struct arena arena;
};

bool nettrace_recognise(const void *data, size_t size)
{
    return size >= strlen(MAGIC) && !memcmp(data, MAGIC, strlen(MAGIC));
}

struct nettrace *nettrace_create(nettrace_handler *handler, void *context)
{
    struct nettrace *trace = xcalloc(1, sizeof *trace);
    trace->handler = handler;
    trace->context = context;
    return trace;
}

void nettrace_destroy(struct nettrace *trace)
{
    if (!trace)
        return;
    map_each (entry, &trace->kinds)
        vec_deinit(&((struct nettrace_kind *)entry->value.pointer)->fields);
    map_deinit(&trace->kinds);
    map_deinit(&trace->sequences);
    map_deinit(&trace->stacks);
    buffer_deinit(&trace->pending);
    buffer_deinit(&trace->stack_bytes);
    buffer_deinit(&trace->scratch);
    arena_deinit(&trace->arena);
    free(trace);
}

const struct nettrace_summary *nettrace_summary(const struct nettrace *trace)
{
    return &trace->summary;
}

static const char *keep_string(struct nettrace *trace, struct cursor *c)
{
    return arena_strdup(&trace->arena, nettrace_string(c, &trace->scratch));
}

static void read_fields(struct nettrace *trace, struct cursor *c, struct nettrace_kind *kind,
                        unsigned depth)
{
    for (uint32_t left = cursor_le32(c); left && !c->failed; left--) {
        uint32_t type = cursor_le32(c);
        if (type == TYPE_OBJECT && depth == DEEPEST_FIELD)
            c->failed = true;
        else if (type == TYPE_OBJECT)
            read_fields(trace, c, kind, depth + 1);
        const char *name = keep_string(trace, c);
        if (type != TYPE_OBJECT && !c->failed)
            vec_push(&kind->fields, (struct nettrace_field){name, type});
    }
}

static struct error *define_kind(struct nettrace *trace, struct cursor c)
{
    union map_value *slot = map_slot(&trace->kinds, cursor_le32(&c));
    if (!slot->pointer)
        slot->pointer = ARENA_NEW(&trace->arena, struct nettrace_kind);
    struct nettrace_kind *kind = slot->pointer;
    kind->provider = keep_string(trace, &c);
    kind->id = cursor_le32(&c);
    kind->name = keep_string(trace, &c);
    cursor_le64(&c); // keywords
    kind->version = cursor_le32(&c);
    cursor_le32(&c); // level
    if (c.failed)
        return error_new("an event's description is cut short");
    kind->fields.count = 0;
    read_fields(trace, &c, kind, 0); // a damaged list costs only those fields
    return NULL;
}

// Each field that is absent keeps its value from the block's previous event.
static void read_compressed_header(struct cursor *c, struct header *header)
{
    uint8_t flags = cursor_u8(c);
    if (flags & HAS_KIND)
        header->kind = (uint32_t)cursor_uleb(c);
    if (flags & HAS_CAPTURE) {
        header->sequence += (uint32_t)cursor_uleb(c) + 1;
        header->capture_thread = cursor_uleb(c);
        cursor_uleb(c); // processor
    } else if (header->kind) {
        header->sequence++;
    }
    if (flags & HAS_THREAD)
        header->thread = cursor_uleb(c);
    if (flags & HAS_STACK)
        header->stack = (uint32_t)cursor_uleb(c);
    header->ticks += cursor_uleb(c);
    cursor_bytes(c, flags & HAS_ACTIVITY ? GUID_SIZE : 0);
    cursor_bytes(c, flags & HAS_RELATED_ACTIVITY ? GUID_SIZE : 0);
    if (flags & HAS_SIZE)
        header->size = (uint32_t)cursor_uleb(c);
}

static void read_plain_header(struct cursor *c, struct header *header)
{
    cursor_le32(c);                            // size with the header
    header->kind = cursor_le32(c) & INT32_MAX; // the top bit says "sorted"
    header->sequence = cursor_le32(c);
    header->thread = cursor_le64(c);
    header->capture_thread = cursor_le64(c);
    cursor_le32(c); // processor
    header->stack = cursor_le32(c);
    header->ticks = cursor_le64(c);
    cursor_bytes(c, 2 * GUID_SIZE);
    header->size = cursor_le32(c);
}

// `expected` is how far the number advances if nothing was dropped. It goes back when a new
// thread gets the id of an old one.
static void note_sequence(struct nettrace *trace, uint64_t thread, uint32_t sequence,
                          uint32_t expected)
{
    union map_value *last = map_slot(&trace->sequences, thread);
    uint32_t gap = sequence - (uint32_t)last->number - expected;
    if (gap <= INT32_MAX)
        trace->summary.lost += gap;
    if (gap <= INT32_MAX || expected)
        last->number = sequence;
}

static struct cursor find_stack(const struct nettrace *trace, uint32_t id)
{
    const union map_value *offset = map_find(&trace->stacks, id);
    if (!offset)
        return cursor_over("", 0);
    struct cursor all = cursor_over(trace->stack_bytes.data, trace->stack_bytes.size);
    cursor_seek(&all, offset->number);
    return cursor_take(&all, cursor_le32(&all));
}

static struct error *deliver(struct nettrace *trace, const struct header *header,
                             struct cursor payload)
{
    const struct nettrace_kind *kind = map_get(&trace->kinds, header->kind);
    if (!kind)
        return error_new("an event of kind %u comes before its description", header->kind);
    note_sequence(trace, header->capture_thread, header->sequence, 1);
    trace->summary.events++;
    uint64_t ticks = header->ticks - MIN(header->ticks, trace->first_tick);
    struct nettrace_event event = {
        .kind = kind,
        .ns = (uint64_t)((__uint128_t)ticks * 1000000000 / trace->ticks_per_second),
        .thread = header->thread,
        .pointer_size = trace->pointer_size,
        .stack = find_stack(trace, header->stack),
        .payload = payload,
    };
    return trace->handler(trace->context, &event);
}

static struct error *read_events(struct nettrace *trace, struct cursor *c, bool are_kinds)
{
    uint16_t header_size = cursor_le16(c);
    bool compressed = cursor_le16(c) & BLOCK_IS_COMPRESSED;
    cursor_seek(c, header_size);
    struct header header = {0};
    while (cursor_left(c)) {
        (compressed ? read_compressed_header : read_plain_header)(c, &header);
        struct cursor payload = cursor_take(c, header.size);
        if (c->failed)
            break;
        TRY(are_kinds ? define_kind(trace, payload) : deliver(trace, &header, payload));
        if (!compressed && cursor_left(c))
            cursor_align(c, 4);
    }
    return NULL;
}

static void read_stacks(struct nettrace *trace, struct cursor *c)
{
    uint32_t id = cursor_le32(c);
    for (uint32_t left = cursor_le32(c); left; left--) {
        size_t start = c->pos;
        if (!cursor_bytes(c, cursor_le32(c)))
            return;
        map_slot(&trace->stacks, id++)->number = trace->stack_bytes.size;
        buffer_append(&trace->stack_bytes, c->data + start, c->pos - start);
    }
}

static void read_sequence_point(struct nettrace *trace, struct cursor *c)
{
    cursor_le64(c); // time
    for (uint32_t left = cursor_le32(c); left; left--) {
        uint64_t thread = cursor_le64(c);
        uint32_t sequence = cursor_le32(c);
        if (c->failed)
            return;
        note_sequence(trace, thread, sequence, 0);
    }
    map_deinit(&trace->stacks); // ids start again
    trace->stacks = (struct map){0};
    buffer_truncate(&trace->stack_bytes, 0);
}

static struct error *read_trace_object(struct nettrace *trace, struct cursor *c)
{
    cursor_bytes(c, 16); // the date
    trace->first_tick = cursor_le64(c);
    trace->ticks_per_second = cursor_le64(c);
    trace->pointer_size = cursor_le32(c);
    trace->summary.pid = cursor_le32(c);
    if (!trace->ticks_per_second || (trace->pointer_size != 4 && trace->pointer_size != 8))
        return error_new("the header is damaged");
    return NULL;
}

static struct error *read_content(struct nettrace *trace, const char *type, struct cursor *c)
{
    if (string_equal(type, "Trace"))
        return read_trace_object(trace, c);
    if (!trace->ticks_per_second)
        return error_new("the header is missing");
    if (string_equal(type, "EventBlock") || string_equal(type, "MetadataBlock"))
        TRY(read_events(trace, c, string_equal(type, "MetadataBlock")));
    else if (string_equal(type, "StackBlock"))
        read_stacks(trace, c);
    else if (string_equal(type, "SPBlock"))
        read_sequence_point(trace, c);
    return c->failed ? error_new("a block of type %s is damaged", type) : NULL;
}

static struct error *too_new(void)
{
    return error_remedy(error_new("the format is newer than version %d", NEWEST_VERSION),
                        "collect it with `hindcast gctrace`, or open it with PerfView");
}

// Each type of object has its own versions. One of an unknown type is skipped, whatever its
// version.
static uint32_t newest_version_of(const char *type)
{
    static const char *const blocks[] = {"EventBlock", "MetadataBlock", "StackBlock", "SPBlock"};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (string_equal(type, blocks[i]))
            return NEWEST_BLOCK_VERSION;
    return string_equal(type, "Trace") ? NEWEST_VERSION : UINT32_MAX;
}

// In this and the next function, a failed cursor without an error means "wait for more".
static struct error *read_signature(struct cursor *c)
{
    static const char signature[] = MAGIC FAST_SERIAL_SIGNATURE;
    const uint8_t *bytes = cursor_bytes(c, sizeof signature - 1);
    if (!bytes || !memcmp(bytes, signature, sizeof signature - 1))
        return NULL;
    return nettrace_recognise(bytes, c->pos) ? too_new() : error_new("not a .nettrace stream");
}

static struct error *read_object(struct nettrace *trace, struct cursor *c)
{
    uint8_t tag = cursor_u8(c);
    if (tag == FAST_SERIAL_NULL) {
        trace->summary.complete = true;
        return NULL;
    }
    cursor_bytes(c, 2 + 4); // the tags that begin a type, and its version
    uint32_t oldest_reader = cursor_le32(c), length = cursor_le32(c);
    if (c->failed)
        return NULL;
    char type[LONGEST_TYPE_NAME + 1] = "";
    if ((tag != FAST_SERIAL_BEGIN_PRIVATE && tag != FAST_SERIAL_BEGIN) || length >= sizeof type)
        return error_new("no block starts here");
    cursor_read(c, type, length);
    cursor_u8(c);
    if (!c->failed && oldest_reader > newest_version_of(type))
        return too_new();
    uint32_t size = TRACE_OBJECT_SIZE;
    if (!string_equal(type, "Trace")) {
        size = cursor_le32(c);
        cursor_bytes(c, -(trace->offset + c->pos) % 4);
    }
    if (size > LARGEST_BLOCK)
        return error_new("a block claims %u bytes", size);
    struct cursor content = cursor_take(c, size);
    tag = cursor_u8(c);
    if (c->failed)
        return NULL;
    return tag == FAST_SERIAL_END ? read_content(trace, type, &content)
                                  : error_new("a block does not end where it should");
}

struct error *nettrace_feed(struct nettrace *trace, const void *data, size_t size)
{
    struct buffer *pending = &trace->pending;
    if (pending->size) {
        buffer_append(pending, data, size);
        data = pending->data;
        size = pending->size;
    }
    struct cursor c = cursor_over(data, size);
    size_t used = 0;
    while (!trace->summary.complete) {
        uint64_t at = trace->offset + used;
        TRY(error_wrap(at ? read_object(trace, &c) : read_signature(&c),
                       "event stream at offset %#" PRIx64, at));
        if (c.failed)
            break;
        used = c.pos;
    }
    trace->offset += used;
    if (pending->size) {
        memmove(pending->data, pending->data + used, size - used);
        buffer_truncate(pending, size - used);
    } else {
        buffer_append(pending, c.data + used, size - used);
    }
    return NULL;
}
