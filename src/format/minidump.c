#include "format/minidump.h"

#include <inttypes.h>

#include "base/decode.h"

enum {
    DIRECTORY_ENTRY_SIZE = 12,
    MOST_STREAMS = 1 << 16,
    MOST_RECORDS = 1 << 22,
    LONGEST_STRING = 2048, // bytes
    THREAD_SIZE = 48,
    THREAD_EX_SIZE = 64,
    THREAD_STACK_AT = 24,
    RANGE_SIZE = 16,
};

static const struct {
    uint32_t type;
    const char *name;
} kinds[MINIDUMP_STREAM_COUNT] = {
    [MINIDUMP_THREADS] = {3, "thread list"},
    [MINIDUMP_THREADS_EX] = {8, "extended thread list"},
    [MINIDUMP_MODULES] = {4, "module list"},
    [MINIDUMP_MEMORY] = {5, "memory list"},
    [MINIDUMP_MEMORY64] = {9, "full memory list"},
    [MINIDUMP_EXCEPTION] = {6, "exception record"},
    [MINIDUMP_SYSTEM] = {7, "system information"},
    [MINIDUMP_HANDLES] = {12, "handle list"},
    [MINIDUMP_UNLOADED_MODULES] = {14, "list of unloaded modules"},
    [MINIDUMP_MISC] = {15, "process information"},
    [MINIDUMP_MEMORY_INFO] = {16, "memory map"},
    [MINIDUMP_THREAD_INFO] = {17, "list of thread times"},
    [MINIDUMP_THREAD_NAMES] = {24, "list of thread names"},
    [MINIDUMP_BREAKPAD] = {0x47670001, "record of the writing thread"},
    [MINIDUMP_LINUX_STATUS] = {0x47670004, "process status"},
    [MINIDUMP_LINUX_AUXV] = {0x47670008, "auxiliary vector"},
    [MINIDUMP_LINUX_MAPS] = {0x47670009, "list of mappings"},
};

bool minidump_recognise(const void *data, size_t size)
{
    return size >= 6 && memcmp(data, "MDMP\x93\xa7", 6) == 0;
}

void minidump_damage(struct minidump *dump, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    vec_push(&dump->damage, arena_strdup(&dump->arena, buffer_text(&text)));
}

static struct minidump_list whole_records(struct minidump *dump, enum minidump_stream stream,
                                          struct cursor bytes, uint64_t count, size_t record_size)
{
    size_t whole = MIN(cursor_left(&bytes) / record_size, MOST_RECORDS);
    if (count > whole)
        minidump_damage(dump, "the %s claims %" PRIu64 " entries, but only %zu can be read",
                        kinds[stream].name, count, whole);
    count = MIN(count, whole);
    return (struct minidump_list){cursor_take(&bytes, count * record_size), count, record_size};
}

struct minidump_list minidump_counted_list(struct minidump *dump, enum minidump_stream stream,
                                           size_t record_size)
{
    struct cursor c = dump->streams[stream];
    uint64_t count = cursor_le32(&c);
    if (cursor_left(&c) == count * record_size + 4) // some writers align the records
        cursor_le32(&c);
    return whole_records(dump, stream, c, count, record_size);
}

struct minidump_list minidump_sized_list(struct minidump *dump, enum minidump_stream stream,
                                         size_t least_record_size)
{
    struct cursor c = dump->streams[stream];
    uint32_t header_size = cursor_le32(&c), record_size = cursor_le32(&c), count = cursor_le32(&c);
    cursor_seek(&c, header_size);
    if (!c.failed && header_size >= 12 && record_size >= least_record_size)
        return whole_records(dump, stream, c, count, record_size);
    if (c.data)
        minidump_damage(dump, "the %s has a damaged header and is not used", kinds[stream].name);
    return (struct minidump_list){0};
}

struct minidump_list minidump_thread_list(struct minidump *dump)
{
    return dump->streams[MINIDUMP_THREADS].data
               ? minidump_counted_list(dump, MINIDUMP_THREADS, THREAD_SIZE)
               : minidump_counted_list(dump, MINIDUMP_THREADS_EX, THREAD_EX_SIZE);
}

struct cursor minidump_record(const struct minidump_list *list, size_t index)
{
    return cursor_slice(&list->bytes, index * list->record_size, list->record_size);
}

struct cursor minidump_location(const struct minidump *dump, struct cursor *record)
{
    uint32_t size = cursor_le32(record), offset = cursor_le32(record);
    return cursor_slice(&dump->file, offset, size);
}

const char *minidump_string(struct minidump *dump, uint64_t offset)
{
    struct cursor c = dump->file;
    cursor_seek(&c, offset);
    uint32_t size = cursor_le32(&c);
    struct cursor units = cursor_take(&c, size);
    if (!offset || c.failed)
        return NULL;
    uint16_t marked[1 + LONGEST_STRING / 2] = {htole16(0xfeff)};
    size_t count = 1;
    while (count < COUNT_OF(marked) && (marked[count] = htole16(cursor_le16(&units))))
        count++;
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(marked, count * 2, &text);
    size_t length = strcspn(buffer_text(&text), "\n");
    return length ? arena_strndup(&dump->arena, text.data, length) : NULL;
}

static void take_stream(struct minidump *dump, size_t stream, uint64_t offset, uint64_t size)
{
    const char *name = kinds[stream].name;
    if (offset >= dump->file.size) {
        minidump_damage(dump, "the %s lies outside the file", name);
        return;
    }
    if (size > dump->file.size - offset) {
        minidump_damage(dump, "the %s runs past the end of the file", name);
        size = dump->file.size - offset;
    }
    struct cursor bytes = cursor_slice(&dump->file, offset, size);
    for (size_t i = 0; i < MINIDUMP_STREAM_COUNT; i++) {
        const struct cursor *other = &dump->streams[i];
        if (other->data && other->data < bytes.data + size &&
            bytes.data < other->data + other->size)
            minidump_damage(dump, "the %s overlaps the %s, so either may be wrong", name,
                            kinds[i].name);
    }
    dump->streams[stream] = bytes;
}

static struct error *read_directory(struct minidump *dump)
{
    struct cursor c = dump->file;
    cursor_seek(&c, 8);
    uint32_t count = cursor_le32(&c);
    cursor_seek(&c, cursor_le32(&c));
    size_t whole = MIN(cursor_left(&c) / DIRECTORY_ENTRY_SIZE, MOST_STREAMS);
    if (!whole || !count)
        return error_remedy(error_new("is a minidump whose stream directory is missing"),
                            "it was cut short or never finished: copy or take it again");
    if (count > whole)
        minidump_damage(dump, "the directory claims %" PRIu32 " streams, more than can be read",
                        count);
    bool seen[MINIDUMP_STREAM_COUNT] = {0};
    for (size_t i = 0; i < MIN(count, whole); i++) {
        uint32_t type = cursor_le32(&c), size = cursor_le32(&c), offset = cursor_le32(&c);
        for (size_t stream = 0; stream < MINIDUMP_STREAM_COUNT; stream++) {
            if (kinds[stream].type == type && size && !seen[stream]) {
                seen[stream] = true;
                take_stream(dump, stream, offset, size);
            }
        }
    }
    return NULL;
}

static void add_range(struct minidump *dump, uint64_t address, uint64_t size, uint64_t offset)
{
    uint64_t present = offset < dump->file.size ? MIN(size, dump->file.size - offset) : 0;
    dump->memory_lost += MIN(size - present, UINT64_MAX - dump->memory_lost);
    present = MIN(present, UINT64_MAX - address);
    if (present)
        vec_push(&dump->memory, {address, present, offset});
}

static void add_described_ranges(struct minidump *dump, struct minidump_list list, size_t at)
{
    for (size_t i = 0; i < list.count; i++) {
        struct cursor c = minidump_record(&list, i);
        cursor_seek(&c, at);
        uint64_t address = cursor_le64(&c);
        uint32_t size = cursor_le32(&c), offset = cursor_le32(&c);
        if (offset) // zero in a full dump's threads, whose stacks are with the rest of memory
            add_range(dump, address, size, offset);
    }
}

static void add_full_memory(struct minidump *dump)
{
    struct cursor c = dump->streams[MINIDUMP_MEMORY64];
    uint64_t count = cursor_le64(&c), offset = cursor_le64(&c);
    struct minidump_list list = whole_records(dump, MINIDUMP_MEMORY64, c, count, RANGE_SIZE);
    for (size_t i = 0; i < list.count; i++) {
        uint64_t address = cursor_le64(&list.bytes), size = cursor_le64(&list.bytes);
        add_range(dump, address, size, offset);
        offset += MIN(size, UINT64_MAX - offset);
    }
}

static int compare_ranges(const void *left, const void *right)
{
    const struct minidump_range *a = left, *b = right;
    return a->address != b->address ? COMPARE(a->address, b->address) : COMPARE(b->size, a->size);
}

static void index_memory(struct minidump *dump)
{
    add_full_memory(dump);
    add_described_ranges(dump, minidump_counted_list(dump, MINIDUMP_MEMORY, RANGE_SIZE), 0);
    uint64_t lost = dump->memory_lost;
    add_described_ranges(dump, minidump_thread_list(dump), THREAD_STACK_AT);
    if (lost) // stacks are normally listed twice
        dump->memory_lost = lost;
    vec_sort(&dump->memory, compare_ranges);
    size_t kept = 0;
    uint64_t end = 0;
    vec_each (range, &dump->memory) {
        uint64_t shared = end > range->address ? end - range->address : 0;
        if (shared >= range->size)
            continue;
        end = range->address + range->size;
        dump->memory.items[kept++] = (struct minidump_range){
            range->address + shared, range->size - shared, range->offset + shared};
    }
    dump->memory.count = kept;
}

struct error *minidump_parse(const void *data, size_t size, struct minidump *out)
{
    *out = (struct minidump){.file = cursor_over(data, size)};
    TRY(read_directory(out));
    index_memory(out);
    return NULL;
}

void minidump_deinit(struct minidump *dump)
{
    vec_deinit(&dump->memory);
    vec_deinit(&dump->damage);
    arena_deinit(&dump->arena);
}

static int compare_to_range(const void *key, const void *item)
{
    const struct minidump_range *range = item;
    uint64_t address = *(const uint64_t *)key;
    return address < range->address ? -1 : address - range->address >= range->size;
}

size_t minidump_read(const struct minidump *dump, uint64_t address, void *out, size_t size)
{
    size_t done = 0;
    for (const struct minidump_range *range;
         done < size && (range = vec_search(&dump->memory, &address, compare_to_range));) {
        uint64_t into = address - range->address;
        size_t step = MIN(size - done, range->size - into);
        memcpy((char *)out + done, dump->file.data + range->offset + into, step);
        done += step;
        address += step;
    }
    return done;
}
