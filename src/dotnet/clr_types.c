#include "dotnet/clr_types.h"

#include <inttypes.h>

#include "base/strings.h"

// The parts of a method table that every runtime since .NET 5 lays out alike.
struct method_table {
    uint32_t flags, base_size;
    uint64_t unused[4], class, element, interfaces;
};

enum {
    HAS_FINALIZER = 0x00100000,
    HAS_REFERENCES = 0x01000000,
    MAYBE_COLLECTIBLE = 0x10200000, // .NET 9 moved this flag
    STRING_BASE_SIZE = 22,
    BASE_SIZE_LIMIT = 1 << 28,
    RUN_LIMIT = 1 << 16,
    ANCESTOR_LIMIT = 256,
    INTERFACE_LIMIT = 256,
};

static int compare_runs(const void *a, const void *b)
{
    return COMPARE(((const struct clr_run *)a)->offset, ((const struct clr_run *)b)->offset);
}

// Below the method table lie a count, and pairs of a length less the object's size and an offset.
static bool read_plain_runs(struct clr *clr, const struct clr_type *type, struct clr_run *runs)
{
    for (size_t i = 0; i < type->run_count; i++) {
        uint64_t pair = type->address - CLR_WORD - (i + 1) * 2 * CLR_WORD;
        uint64_t bytes = clr_word(clr, pair) + type->base_size;
        uint64_t offset = clr_word(clr, pair + CLR_WORD), room = type->base_size - CLR_WORD;
        if (offset > room || bytes > room - offset || (offset | bytes) % CLR_WORD)
            return false;
        runs[i] = type->component_size ? (struct clr_run){0, type->component_size / CLR_WORD}
                                       : (struct clr_run){(uint32_t)offset, (uint32_t)bytes / 8};
    }
    qsort(runs, type->run_count, sizeof *runs, compare_runs);
    return true;
}

// An array of structures has the first offset, then pairs of references to take and bytes to skip.
static bool read_element_runs(struct clr *clr, const struct clr_type *type, struct clr_run *runs)
{
    uint64_t offset =
        clr_word(clr, type->address - 2 * (uint64_t)CLR_WORD) + CLR_WORD - type->base_size;
    for (size_t i = 0; i < type->run_count; i++) {
        uint64_t pair = clr_word(clr, type->address - (3 + i) * CLR_WORD);
        uint64_t bytes = (pair & UINT32_MAX) * CLR_WORD;
        if (offset > type->component_size || bytes > type->component_size - offset ||
            offset % CLR_WORD)
            return false;
        runs[i] = (struct clr_run){(uint32_t)offset, (uint32_t)pair};
        offset += bytes + (pair >> 32);
    }
    return true;
}

static bool read_runs(struct clr *clr, struct clr_type *type)
{
    int64_t count = (int64_t)clr_word(clr, type->address - CLR_WORD);
    if (!count || count > RUN_LIMIT || count < -RUN_LIMIT || type->component_size % CLR_WORD ||
        (type->component_size && count > 1))
        return false;
    type->run_count = count < 0 ? -count : count;
    SCOPED(free) struct clr_run *runs = xcalloc(type->run_count, sizeof *runs);
    if (!(count < 0 ? read_element_runs : read_plain_runs)(clr, type, runs))
        return false;
    type->runs = arena_copy(&clr->arena, runs, type->run_count * sizeof *runs);
    return true;
}

static bool read_type(struct clr *clr, struct clr_type *type)
{
    struct method_table table;
    if (clr_read_some(clr, type->address, &table, sizeof table) != sizeof table)
        return false;
    type->base_size = table.base_size;
    type->component_size = table.flags >> 31 ? table.flags & UINT16_MAX : 0;
    if (type->address == clr->globals.free)
        return true;
    if (type->base_size > BASE_SIZE_LIMIT || !table.class ||
        (type->base_size % CLR_WORD && type->base_size != STRING_BASE_SIZE))
        return false;
    type->is_finalizable = table.flags & HAS_FINALIZER;
    struct dacp_collectible collectible;
    if (table.flags & MAYBE_COLLECTIBLE &&
        DAC_CALL(clr->dac, clr->sos6, SOS6_COLLECTIBLE, DAC_VALUE(type->address),
                 DAC_OUT(&collectible)) &&
        collectible.is_collectible)
        type->allocator_handle = collectible.allocator_handle;
    return !(table.flags & HAS_REFERENCES) || type->base_size < CLR_SMALLEST_OBJECT ||
           read_runs(clr, type);
}

struct clr_type *clr_type_at(struct clr *clr, uint64_t address)
{
    struct clr_type *known = map_get(&clr->types, address), type = {.address = address};
    if (known || !address || address % CLR_WORD || !read_type(clr, &type))
        return known;
    return map_slot(&clr->types, address)->pointer = arena_copy(&clr->arena, &type, sizeof type);
}

// The memory of an unloaded type may be used for another.
void clr_types_forget_transient(struct clr *clr)
{
    DEFER(vec_deinit) u64_vec transient = {0};
    map_each (entry, &clr->types) {
        const struct clr_type *type = entry->value.pointer;
        if (type->allocator_handle || (type->is_described && !type->is_genuine))
            vec_push(&transient, entry->key);
    }
    vec_each (address, &transient)
        map_remove(&clr->types, *address);
}

struct clr_module *clr_module_at(struct clr *clr, uint64_t address)
{
    struct clr_module *module = map_get(&clr->modules, address);
    struct dacp_module data;
    if (module || !address ||
        !DAC_CALL(clr->dac, clr->sos, SOS_MODULE, DAC_VALUE(address), DAC_OUT(&data)))
        return module;
    module = map_slot(&clr->modules, address)->pointer = ARENA_NEW(&clr->arena, struct clr_module);
    *module = (struct clr_module){address, data.index, clr_ask_name(clr, SOS_FILE_NAME, data.file),
                                  .metadata = 0};
    return module;
}

bool clr_type_describe(struct clr *clr, struct clr_type *type)
{
    if (type->is_described)
        return type->is_genuine;
    type->is_described = true;
    type->is_genuine =
        DAC_CALL(clr->dac, clr->sos, SOS_TYPE, DAC_VALUE(type->address), DAC_OUT(&type->data));
    const char *name = type->is_genuine ? clr_ask_name(clr, SOS_TYPE_NAME, type->address) : NULL;
    type->module = clr_module_at(clr, type->data.module);
    type->name = name && !string_starts(name, "<Unloaded")
                     ? clr_tidy_name(&clr->arena, name)
                     : arena_printf(&clr->arena, "<unknown type %" PRIx64 ">", type->address);
    return type->is_genuine;
}

struct clr_type *clr_type_named(struct clr *clr, uint64_t address)
{
    struct clr_type *type = clr_type_at(clr, address);
    return type && clr_type_describe(clr, type) ? type : NULL;
}

struct clr_type *clr_type_of(struct clr *clr, uint64_t object)
{
    return object % CLR_WORD ? NULL : clr_type_named(clr, clr_strip_marks(clr_word(clr, object)));
}

struct clr_type *clr_type_parent(struct clr *clr, const struct clr_type *type)
{
    return clr_type_named(clr, type->data.parent);
}

struct clr_type *clr_type_element(struct clr *clr, const struct clr_type *array)
{
    return clr_type_named(clr,
                          clr_word(clr, array->address + offsetof(struct method_table, element)));
}

bool clr_type_derives(struct clr *clr, const struct clr_type *type, const char *name)
{
    for (int i = 0; type && i < ANCESTOR_LIMIT; i++, type = clr_type_parent(clr, type))
        if (string_equal(type->name, name))
            return true;
    return false;
}

bool clr_type_implements(struct clr *clr, const struct clr_type *type, const char *name)
{
    uint64_t list = clr_word(clr, type->address + offsetof(struct method_table, interfaces));
    for (uint64_t i = 0; i < MIN(type->data.interfaces, INTERFACE_LIMIT); i++) {
        const struct clr_type *interface = clr_type_named(clr, clr_word(clr, list + i * CLR_WORD));
        if (interface && string_equal(interface->name, name))
            return true;
    }
    return false;
}
