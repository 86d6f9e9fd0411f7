#include "dotnet/clr_statics.h"

enum {
    ASSEMBLY_LIMIT = 1 << 16,
    TYPE_DEFINITIONS = 0, // the kind of module map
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

static void list_defined_types(struct clr *clr, u64_vec *out)
{
    uint64_t domain, module;
    uint32_t count;
    SCOPED(free) uint64_t *assemblies = xcalloc(ASSEMBLY_LIMIT, sizeof *assemblies);
    DAC_CALL(clr->dac, clr->sos, SOS_DOMAIN_LIST, DAC_VALUE(1), DAC_OUT(&domain), DAC_UNWANTED);
    DAC_CALL(clr->dac, clr->sos, SOS_ASSEMBLY_LIST, DAC_VALUE(domain), DAC_VALUE(ASSEMBLY_LIMIT),
             DAC_OUT_BYTES(assemblies, ASSEMBLY_LIMIT * sizeof *assemblies), DAC_OUT(&count));
    for (uint32_t i = 0; i < MIN(count, ASSEMBLY_LIMIT); i++)
        if (DAC_CALL(clr->dac, clr->sos, SOS_ASSEMBLY_MODULES, DAC_VALUE(assemblies[i]),
                     DAC_VALUE(1), DAC_OUT(&module), DAC_UNWANTED))
            DAC_CALL(clr->dac, clr->sos, SOS_MODULE_MAP, DAC_VALUE(TYPE_DEFINITIONS),
                     DAC_VALUE(module), DAC_COLLECT(out), DAC_VALUE(0));
}

void clr_find_statics(struct clr *clr, clr_static_vec *out)
{
    DEFER(vec_deinit) u64_vec types = {0};
    list_defined_types(clr, &types);
    vec_each (address, &types)
        add_type(clr, *address, out);
}

const char *clr_static_name(struct clr *clr, const struct clr_static *entry)
{
    if (!entry->field->full_name)
        entry->field->full_name = arena_printf(&clr->arena, "%s.%s", entry->type->name,
                                               clr_field_name(clr, entry->field));
    return entry->field->full_name;
}
