#include "dotnet/clr_statics.h"

enum {
    ASSEMBLY_LIMIT = 1 << 16,
    TYPE_DEFINITIONS = 0, // the kind of module map
    AUXILIARY_AT = 0x20,  // in a method table
    BLOCK_LIMIT = 256 << 20,
    BLOCK_EDGE = 512,
    LOWEST_ADDRESS = 1 << 16,
};

enum seen {
    SEEN_NOT,
    SEEN_WITHOUT_STATICS,
    SEEN_WITH_STATICS,
};

struct clr_static_bases clr_static_bases(struct clr *clr, const struct clr_type *type,
                                         const struct clr_thread *thread)
{
    struct clr_static_bases bases = {0};
    struct dac *dac = clr->dac;
    if (clr->sos14 && thread) {
        DAC_CALL(dac, clr->sos14, SOS14_THREAD_STATICS, DAC_VALUE(type->address),
                 DAC_VALUE(thread->address), DAC_OUT(&bases.values), DAC_OUT(&bases.references));
    } else if (clr->sos14) {
        DAC_CALL(dac, clr->sos14, SOS14_STATICS, DAC_VALUE(type->address), DAC_OUT(&bases.values),
                 DAC_OUT(&bases.references));
    } else if (type->module && !type->data.is_dynamic) {
        // .NET 8 keeps them by module, but for those of generic types.
        struct dacp_module_statics data;
        if (thread)
            DAC_CALL(dac, clr->sos, SOS_THREAD_STATICS, DAC_VALUE(thread->address),
                     DAC_VALUE(type->module->index), DAC_OUT(&data));
        else
            DAC_CALL(dac, clr->sos, SOS_MODULE_STATICS, DAC_VALUE(type->module->address),
                     DAC_OUT(&data));
        bases = (struct clr_static_bases){data.references, data.values};
    }
    return bases;
}

static bool has_statics(struct clr *clr, uint64_t type)
{
    uint64_t *seen = &map_slot(&clr->statics, type)->number;
    if (*seen == SEEN_NOT) {
        struct dacp_type_fields counts;
        DAC_CALL(clr->dac, clr->sos, SOS_TYPE_FIELDS, DAC_VALUE(type), DAC_OUT(&counts));
        *seen = counts.static_count ? SEEN_WITH_STATICS : SEEN_WITHOUT_STATICS;
    }
    return *seen == SEEN_WITH_STATICS;
}

// The statics of a type that can be unloaded are no roots: they live as long as its loader does.
static void add_type(struct clr *clr, uint64_t address, clr_static_vec *out)
{
    struct clr_type *type = has_statics(clr, address) ? clr_type_named(clr, address) : NULL;
    if (!type || type->allocator_handle)
        return;
    uint64_t base = clr_static_bases(clr, type, NULL).references;
    struct clr_field *fields;
    for (size_t i = 0, count = clr_type_fields(clr, type, &fields); i < count; i++) {
        const struct dacp_field *data = &fields[i].data;
        if (data->is_thread_static && clr_field_is_reference(&fields[i]))
            vec_push(out, {type, &fields[i], 0});
        else if (data->is_static && clr_field_is_reference(&fields[i]) && base)
            vec_push(out, {type, &fields[i], base + data->offset});
    }
}

static void list_defined_types(struct clr *clr, uint64_t domain, u64_vec *out)
{
    uint64_t module;
    uint32_t count;
    DEFER(vec_deinit) u64_vec pairs = {0};
    SCOPED(free) uint64_t *assemblies = xcalloc(ASSEMBLY_LIMIT, sizeof *assemblies);
    DAC_CALL(clr->dac, clr->sos, SOS_ASSEMBLY_LIST, DAC_VALUE(domain), DAC_VALUE(ASSEMBLY_LIMIT),
             DAC_OUT_BYTES(assemblies, ASSEMBLY_LIMIT * sizeof *assemblies), DAC_OUT(&count));
    for (uint32_t i = 0; i < MIN(count, ASSEMBLY_LIMIT); i++) {
        pairs.count = 0;
        if (DAC_CALL(clr->dac, clr->sos, SOS_ASSEMBLY_MODULES, DAC_VALUE(assemblies[i]),
                     DAC_VALUE(1), DAC_OUT(&module), DAC_UNWANTED))
            DAC_CALL(clr->dac, clr->sos, SOS_MODULE_MAP, DAC_VALUE(TYPE_DEFINITIONS),
                     DAC_VALUE(module), DAC_COLLECT(&pairs), DAC_VALUE(0));
        for (size_t k = 1; k < pairs.count; k += 2)
            vec_push(out, pairs.items[k]);
    }
}

// The DAC has no list of the instantiations of generic types. But since .NET 9 a type with statics
// has a pointer to itself just before its auxiliary data, so the loader's memory shows them: a
// word that points to a method table, which points to the next word.
static void list_instantiated_types(struct clr *clr, uint64_t domain, u64_vec *out)
{
    struct dacp_domain data;
    DEFER(vec_deinit) u64_vec blocks = {0};
    if (!clr->sos14 || !DAC_CALL(clr->dac, clr->sos, SOS_DOMAIN, DAC_VALUE(domain), DAC_OUT(&data)))
        return;
    DAC_CALL(clr->dac, clr->sos, SOS_LOADER_HEAP, DAC_VALUE(data.high_frequency_heap),
             DAC_COLLECT(&blocks));
    for (size_t i = 0; i + 1 < blocks.count; i += 2) {
        uint64_t start = blocks.items[i], size = MIN(blocks.items[i + 1], (uint64_t)BLOCK_LIMIT);
        SCOPED(free) uint64_t *words = xmalloc(size + CLR_WORD);
        size = clr_read_some(clr, start, words, size);
        for (uint64_t at = 0; at + CLR_WORD <= size; at += CLR_WORD) {
            uint64_t type = words[at / CLR_WORD], link = type + AUXILIARY_AT - start;
            if (type % CLR_WORD || type < LOWEST_ADDRESS)
                continue;
            bool is_near = link < size && size - link >= CLR_WORD;
            bool may_straddle = at < BLOCK_EDGE || size - at < BLOCK_EDGE;
            uint64_t auxiliary = is_near        ? words[link / CLR_WORD]
                                 : may_straddle ? clr_word(clr, type + AUXILIARY_AT)
                                                : 0;
            if (auxiliary == start + at + CLR_WORD)
                vec_push(out, type);
        }
    }
}

void clr_find_statics(struct clr *clr, clr_static_vec *out)
{
    uint64_t domain;
    DEFER(vec_deinit) u64_vec types = {0};
    DEFER(map_deinit) struct map seen = {0};
    DAC_CALL(clr->dac, clr->sos, SOS_DOMAIN_LIST, DAC_VALUE(1), DAC_OUT(&domain), DAC_UNWANTED);
    list_defined_types(clr, domain, &types);
    list_instantiated_types(clr, domain, &types);
    vec_each (address, &types)
        if (!map_slot(&seen, *address)->number++)
            add_type(clr, *address, out);
}

const char *clr_static_name(struct clr *clr, const struct clr_static *entry)
{
    if (!entry->field->full_name)
        entry->field->full_name = arena_printf(&clr->arena, "%s.%s", entry->type->name,
                                               clr_field_label(clr, entry->field));
    return entry->field->full_name;
}
