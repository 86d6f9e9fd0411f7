#include "locks/type_excerpt.h"

#include <bpf/btf.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "base/vec.h"

DEFINE_SCOPED(btf__free, struct btf *)

struct excerpt {
    const struct btf *kernel;
    struct string_map names; // of the object's structures and fields
    struct btf *out;
};

static void add_name(struct excerpt *excerpt, const struct btf *object, uint32_t offset)
{
    const char *name = btf__name_by_offset(object, offset);
    string_map_slot(&excerpt->names, name, strlen(name));
}

static bool is_named(const struct excerpt *excerpt, uint32_t offset)
{
    const char *name = btf__name_by_offset(excerpt->kernel, offset);
    return string_map_find(&excerpt->names, name, strlen(name));
}

static int copy_type(struct excerpt *excerpt, uint32_t id);

static int copy_composite(struct excerpt *excerpt, const struct btf_type *type)
{
    const struct btf_member *fields = btf_members(type);
    SCOPED(free) int *copies = xcalloc(btf_vlen(type) + 1, sizeof *copies);
    for (uint32_t i = 0; i < btf_vlen(type); i++)
        if (!fields[i].name_off || is_named(excerpt, fields[i].name_off))
            copies[i] = copy_type(excerpt, fields[i].type);
    const char *name = btf__name_by_offset(excerpt->kernel, type->name_off);
    int id = btf_is_struct(type) ? btf__add_struct(excerpt->out, name, type->size)
                                 : btf__add_union(excerpt->out, name, type->size);
    for (uint32_t i = 0; id > 0 && i < btf_vlen(type); i++)
        if (copies[i] > 0)
            btf__add_field(excerpt->out, btf__name_by_offset(excerpt->kernel, fields[i].name_off),
                           copies[i], btf_member_bit_offset(type, i),
                           btf_member_bitfield_size(type, i));
    return id;
}

// The copy's id, if it is above 0. A field without one fails to load in any program that reads it.
static int copy_type(struct excerpt *excerpt, uint32_t id)
{
    const struct btf_type *type = btf__type_by_id(excerpt->kernel, id);
    if (btf_is_typedef(type) || btf_is_mod(type))
        return copy_type(excerpt, type->type);
    if (btf_is_composite(type))
        return copy_composite(excerpt, type);
    if (btf_is_ptr(type))
        return btf__add_ptr(excerpt->out, 0);
    if (btf_is_array(type)) {
        int index = copy_type(excerpt, btf_array(type)->index_type);
        int element = copy_type(excerpt, btf_array(type)->type);
        return btf__add_array(excerpt->out, index, element, btf_array(type)->nelems);
    }
    bool is_number = btf_is_int(type) || btf_is_any_enum(type);
    return is_number ? btf__add_type(excerpt->out, excerpt->kernel, type) : 0;
}

struct error *type_excerpt_write(const struct btf *kernel, const struct btf *object, int fd)
{
    SCOPED(btf__free) struct btf *out = btf__new_empty();
    if (!out)
        return error_errno("cannot pick out the kernel's types");
    struct excerpt excerpt = {.kernel = kernel, .out = out};
    for (uint32_t id = 1; id < btf__type_cnt(object); id++) {
        const struct btf_type *type = btf__type_by_id(object, id);
        if (!btf_is_struct(type))
            continue;
        add_name(&excerpt, object, type->name_off);
        for (uint32_t i = 0; i < btf_vlen(type); i++)
            add_name(&excerpt, object, btf_members(type)[i].name_off);
    }
    for (uint32_t id = 1, count = btf__type_cnt(kernel); id < count; id++) {
        const struct btf_type *type = btf__type_by_id(kernel, id);
        if (btf_is_struct(type) && type->name_off && is_named(&excerpt, type->name_off))
            copy_composite(&excerpt, type);
    }
    string_map_deinit(&excerpt.names);
    uint32_t size;
    const void *data = btf__raw_data(out, &size);
    return data && fd_write_all(fd, data, size) ? NULL
                                                : error_errno("cannot pick out the kernel's types");
}
