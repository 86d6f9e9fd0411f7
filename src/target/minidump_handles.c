// A minidump's handles, with the thread or the mutex's owner that each stands for.
#include "target/minidump_target.h"

enum {
    DESCRIPTOR_SIZE = 32,
    DESCRIPTOR_DETAILS_AT = 32,
    MOST_DETAILS = 8,
    LONGEST_TYPE = 128,
    MOST_NAMES = 1 << 16,
    DETAIL_THREAD = 1,      // THREAD_BASIC_INFORMATION
    DETAIL_MUTEX_OWNER = 3, // a CLIENT_ID
    DETAIL_HEADER_SIZE = 12,
    STILL_ACTIVE = 0x103,
};

// A process may have millions of handles, each with its own copy of its type's name.
static const char *read_type(struct minidump *dump, struct string_map *types, uint32_t offset)
{
    struct cursor c = dump->file;
    cursor_seek(&c, offset);
    uint32_t size = cursor_le32(&c);
    const uint8_t *units = size <= LONGEST_TYPE ? cursor_bytes(&c, size) : NULL;
    union map_value *known = units ? string_map_slot(types, units, size) : NULL;
    if (known && !known->pointer)
        known->pointer = (void *)minidump_string(dump, offset);
    return known && known->pointer ? known->pointer : "unknown";
}

// The details are laid out for the program that wrote the dump, whose word size shows in theirs.
// Writers differ on whether that size counts the header.
static void read_detail(struct cursor c, uint32_t type, uint32_t size, struct handle *handle)
{
    bool has_ended = false;
    size_t word;
    if (type == DETAIL_THREAD && handle->kind == HANDLE_THREAD) {
        word = size >= 48 ? 8 : 4;
        has_ended = (uint32_t)cursor_uint(&c, word) != STILL_ACTIVE;
        cursor_bytes(&c, word);
    } else if (type == DETAIL_MUTEX_OWNER && handle->kind == HANDLE_MUTEX) {
        word = size == 16 || size >= 16 + DETAIL_HEADER_SIZE ? 8 : 4;
    } else {
        return;
    }
    uint32_t process = (uint32_t)cursor_uint(&c, word), thread = (uint32_t)cursor_uint(&c, word);
    handle->has_details = !c.failed;
    if (!c.failed && !has_ended) {
        handle->process_id = process;
        handle->thread_id = thread;
    }
}

static void read_details(const struct minidump *dump, uint32_t offset, struct handle *handle)
{
    for (size_t i = 0; offset && i < MOST_DETAILS; i++) {
        struct cursor c = dump->file;
        cursor_seek(&c, offset);
        offset = cursor_le32(&c);
        uint32_t type = cursor_le32(&c), size = cursor_le32(&c);
        read_detail(c, type, size, handle);
    }
}

static int compare_handles(const void *a, const void *b)
{
    return COMPARE(((const struct handle *)a)->value, ((const struct handle *)b)->value);
}

void minidump_load_handles(struct minidump_target *self)
{
    struct minidump_list list = minidump_sized_list(&self->dump, MINIDUMP_HANDLES, DESCRIPTOR_SIZE);
    self->windows.has_handles = list.count > 0;
    size_t names = 0;
    DEFER(string_map_deinit) struct string_map types = {0};
    for (size_t i = 0; i < list.count; i++) {
        struct cursor c = minidump_record(&list, i);
        struct handle handle = {.value = cursor_le64(&c)};
        handle.type = read_type(&self->dump, &types, cursor_le32(&c));
        handle.kind = strcmp(handle.type, "Thread") == 0   ? HANDLE_THREAD
                      : strcmp(handle.type, "Mutant") == 0 ? HANDLE_MUTEX
                                                           : HANDLE_OTHER;
        if (names < MOST_NAMES && (handle.name = minidump_string(&self->dump, cursor_le32(&c))))
            names++;
        cursor_seek(&c, DESCRIPTOR_DETAILS_AT);
        read_details(&self->dump, cursor_le32(&c), &handle);
        vec_push(&self->windows.handles, handle);
    }
    vec_sort(&self->windows.handles, compare_handles);
}

const struct handle *windows_find_handle(const struct windows_process *process, uint64_t value)
{
    const struct handle key = {.value = value};
    return vec_search(&process->handles, &key, compare_handles);
}
