#include "target/target.h"

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/order.h"

void target_destroy(struct target *target)
{
    if (!target)
        return;
    vec_each (attachment, &target->attachments)
        attachment->destroy(attachment->state);
    vec_deinit(&target->attachments);
    struct target common = *target; // the back end frees `target`, and may use these until then
    target->ops->destroy(target);
    vec_deinit(&common.threads);
    vec_deinit(&common.modules);
    vec_deinit(&common.regions);
    vec_deinit(&common.notes);
    arena_deinit(&common.arena);
}

static int compare_modules(const void *a, const void *b)
{
    return COMPARE(((const struct module *)a)->start, ((const struct module *)b)->start);
}

void target_sort(struct target *target)
{
    vec_sort(&target->modules, compare_modules);
    vec_sort(&target->regions, compare_u64);
}

void target_note(struct target *target, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    vec_each (note, &target->notes)
        if (strcmp(*note, buffer_text(&text)) == 0)
            return;
    vec_push(&target->notes, arena_strdup(&target->arena, buffer_text(&text)));
}

bool target_has_memory(const struct target *target)
{
    return target->ops->read != NULL;
}

size_t target_read_some(struct target *target, uint64_t address, void *out, size_t size)
{
    size = MIN(size, UINT64_MAX - address);
    return size && target->ops->read ? target->ops->read(target, address, out, size) : 0;
}

bool target_read(struct target *target, uint64_t address, void *out, size_t size)
{
    return target_read_some(target, address, out, size) == size;
}

bool target_read_pointer(struct target *target, uint64_t address, uint64_t *out)
{
    uint64_t raw = 0;
    if (!target_read(target, address, &raw, cpu_info(target->cpu)->pointer_size))
        return false;
    *out = le64toh(raw);
    return true;
}

uint64_t target_auxv(const struct target *target, uint64_t type)
{
    struct cursor c = cursor_over(target->auxv, target->auxv_size);
    while (cursor_left(&c)) {
        uint64_t key = cursor_le64(&c), value = cursor_le64(&c);
        if (key == type)
            return value;
    }
    return 0;
}

static int compare_to_range(uint64_t address, uint64_t start, uint64_t end)
{
    return address < start ? -1 : address >= end;
}

static int compare_to_module(const void *address, const void *item)
{
    const struct module *module = item;
    return compare_to_range(*(const uint64_t *)address, module->start, module->end);
}

static int compare_to_region(const void *address, const void *item)
{
    const struct region *region = item;
    return compare_to_range(*(const uint64_t *)address, region->start, region->end);
}

const struct module *target_module_at(const struct target *target, uint64_t address)
{
    return vec_search(&target->modules, &address, compare_to_module);
}

const struct region *target_region_at(const struct target *target, uint64_t address)
{
    return vec_search(&target->regions, &address, compare_to_region);
}
