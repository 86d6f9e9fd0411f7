// A minidump's modules and its map of memory.
#include <strings.h>

#include "base/decode.h"
#include "base/strings.h"
#include "format/pe.h"
#include "target/minidump_target.h"
#include "target/proc.h"

enum {
    MODULE_SIZE = 108,
    MODULE_CODEVIEW_AT = 76,
    MOST_MODULES = 1 << 14,
    MEMORY_INFO_SIZE = 48,
    MEM_COMMIT = 0x1000,
    CODEVIEW_ELF = 0x4270454c, // Breakpad's record that holds a build id
    GUID_SIZE = 16,
    LONGEST_BUILD_ID = 64,
};

static unsigned flags_of_protection(uint32_t protection)
{
    return (protection & 0xee ? REGION_READ : 0) | (protection & 0xcc ? REGION_WRITE : 0) |
           (protection & 0xf0 ? REGION_EXECUTE : 0);
}

static void load_memory_info(struct minidump_target *self)
{
    struct minidump_list list =
        minidump_sized_list(&self->dump, MINIDUMP_MEMORY_INFO, MEMORY_INFO_SIZE);
    for (size_t i = 0; i < list.count; i++) {
        struct cursor c = minidump_record(&list, i);
        uint64_t start = cursor_le64(&c);
        cursor_seek(&c, 24);
        uint64_t end = start + cursor_le64(&c);
        uint32_t state = cursor_le32(&c), protection = cursor_le32(&c);
        if (state == MEM_COMMIT && start < end)
            vec_push(&self->target.regions, {start, end, .flags = flags_of_protection(protection)});
    }
}

static void add_mapping(struct target *target, const char *line)
{
    struct region region;
    if (!proc_parse_region(line, &region) || region.start >= region.end)
        return;
    region.path = arena_strdup(&target->arena, region.path);
    vec_push(&target->regions, region);
}

void minidump_load_regions(struct minidump_target *self)
{
    const struct cursor *maps = &self->dump.streams[MINIDUMP_LINUX_MAPS];
    if (maps->data) {
        DEFER(buffer_deinit) struct buffer text = {0};
        decode_text(maps->data, maps->size, &text);
        for (char *rest = text.data, *line; rest && (line = decode_next_line(&rest));)
            add_mapping(&self->target, line);
    } else {
        load_memory_info(self);
    }
    target_sort(&self->target);
}

static void identify_pe(struct target *target, struct cursor record, struct module *module)
{
    uint8_t id[PE_DEBUG_ID_SIZE];
    const char *path = pe_parse_codeview(record, id);
    if (!path)
        return;
    module->debug_name = path_basename(path);
    module->build_id = arena_copy(&target->arena, id, sizeof id);
    module->build_id_size = sizeof id;
}

static void identify_elf(struct cursor record, struct module *module)
{
    // With no id at all, whatever file this host has at the module's path would be believed.
    static const uint8_t unknown[GUID_SIZE];
    bool is_whole = cursor_le32(&record) == CODEVIEW_ELF; // older writers kept a GUID's worth
    size_t size = MIN(cursor_left(&record), is_whole ? LONGEST_BUILD_ID : GUID_SIZE);
    module->build_id = size ? cursor_bytes(&record, size) : unknown;
    module->build_id_size = size ? size : sizeof unknown;
    module->debug_name = module->name;
}

// Some writers give the size of a module's first mapping only.
static void extend_over_mappings(const struct target *target, struct module *module)
{
    const struct region *first = target_region_at(target, module->start);
    if (!first || !first->path)
        return;
    const struct region *end = target->regions.items + target->regions.count;
    for (const struct region *next = first + 1;
         next < end && next - first < 16 && next->file_offset &&
         string_equal(next->path, first->path);
         next++)
        module->end = MAX(module->end, next->end);
}

static bool read_module(struct minidump_target *self, struct cursor c, struct module *module)
{
    struct target *target = &self->target;
    module->start = cursor_le64(&c);
    module->end = module->start + cursor_le32(&c);
    cursor_le32(&c);
    module->timestamp = cursor_le32(&c);
    module->path = minidump_string(&self->dump, cursor_le32(&c));
    if (!module->path)
        module->path = "unnamed";
    module->name = path_basename(module->path);
    cursor_seek(&c, MODULE_CODEVIEW_AT);
    struct cursor record = minidump_location(&self->dump, &c);
    module->format = target->os == OS_LINUX ? MODULE_ELF : MODULE_PE;
    if (module->format == MODULE_ELF) {
        identify_elf(record, module);
        extend_over_mappings(target, module);
    } else {
        identify_pe(target, record, module);
    }
    return module->start < module->end;
}

static void drop_overlaps(struct target *target)
{
    size_t kept = 0;
    vec_each (module, &target->modules) {
        struct module *last = kept ? &target->modules.items[kept - 1] : NULL;
        if (last && last->start == module->start)
            continue;
        if (last)
            last->end = MIN(last->end, module->start);
        target->modules.items[kept++] = *module;
    }
    target->modules.count = kept;
}

void minidump_load_modules(struct minidump_target *self)
{
    struct target *target = &self->target;
    struct minidump_list list = minidump_counted_list(&self->dump, MINIDUMP_MODULES, MODULE_SIZE);
    if (list.count > MOST_MODULES)
        target_note(target, "only the first %d of its %zu modules were read", MOST_MODULES,
                    list.count);
    for (size_t i = 0; i < MIN(list.count, MOST_MODULES); i++) {
        struct module module = {.is_main = i == 0};
        if (read_module(self, minidump_record(&list, i), &module))
            vec_push(&target->modules, module);
    }
    if (target->modules.count < list.count)
        minidump_damage(&self->dump, "%zu of its %zu modules are left out",
                        list.count - target->modules.count, list.count);
    if (target->modules.count)
        target->command = target->modules.items[0].name;
    target_sort(target);
    drop_overlaps(target);
}

const struct module *minidump_module_named(const struct minidump_target *self, const char *name)
{
    vec_each (module, &self->target.modules)
        if (strcasecmp(module->name, name) == 0)
            return module;
    return NULL;
}
