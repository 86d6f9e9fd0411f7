#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include "base/cursor.h"
#include "base/strings.h"
#include "kernel/types.h"

static bool is_named(const struct btf *btf, uint32_t name_offset, const char *name)
{
    return string_equal(btf__name_by_offset(btf, name_offset), name);
}

static uint64_t find(void *state, const char *name, bool is_enum)
{
    for (uint32_t id = 1, count = btf__type_cnt(state); id < count; id++) {
        const struct btf_type *type = btf__type_by_id(state, id);
        if ((is_enum ? btf_is_enum(type) : btf_is_composite(type)) &&
            is_named(state, type->name_off, name))
            return id;
    }
    return 0;
}

static const struct btf_type *as_structure(const struct btf *btf, uint32_t id)
{
    const struct btf_type *type = btf__type_by_id(btf, id);
    for (int step = 0; type && step < TYPE_NESTING_LIMIT; step++) {
        if (btf_is_composite(type))
            return type;
        if (!btf_is_array(type) && !btf_is_typedef(type) && !btf_is_mod(type))
            break;
        type = btf__type_by_id(btf, btf_is_array(type) ? btf_array(type)->type : type->type);
    }
    return NULL;
}

static uint64_t member_within(const struct btf *btf, uint32_t id, const char *name,
                              uint64_t *offset, int depth, size_t *looked_at)
{
    const struct btf_type *type = depth < TYPE_NESTING_LIMIT ? as_structure(btf, id) : NULL;
    for (uint32_t i = 0; type && i < btf_vlen(type) && ++*looked_at < TYPE_SEARCH_LIMIT; i++) {
        const struct btf_member *entry = &btf_members(type)[i];
        uint64_t found = is_named(btf, entry->name_off, name) ? entry->type : 0;
        if (!entry->name_off)
            found = member_within(btf, entry->type, name, offset, depth + 1, looked_at);
        if (found) {
            *offset += btf_member_bit_offset(type, i) / 8;
            return found;
        }
    }
    return 0;
}

static uint64_t member(void *state, uint64_t type, const char *name, uint64_t *offset)
{
    return member_within(state, (uint32_t)type, name, offset, 0, &(size_t){0});
}

// Not btf__resolve_size, which follows a damaged reference without checking it.
static uint64_t size(void *state, uint64_t id)
{
    uint64_t count = 1;
    const struct btf_type *type = btf__type_by_id(state, (uint32_t)id);
    for (int step = 0; type && step < 2 * TYPE_NESTING_LIMIT; step++) {
        if (btf_is_ptr(type))
            return count * sizeof(uint64_t);
        if (!btf_is_array(type) && !btf_is_typedef(type) && !btf_is_mod(type))
            return count * type->size;
        count *= btf_is_array(type) ? btf_array(type)->nelems : 1;
        type = btf__type_by_id(state, btf_is_array(type) ? btf_array(type)->type : type->type);
    }
    return 0;
}

static bool constant(void *state, uint64_t id, const char *name, uint64_t *out)
{
    const struct btf_type *type = btf__type_by_id(state, (uint32_t)id);
    for (uint32_t i = 0; i < btf_vlen(type); i++) {
        if (is_named(state, btf_enum(type)[i].name_off, name)) {
            *out = (uint64_t)btf_enum(type)[i].val;
            return true;
        }
    }
    return false;
}

static bool per_cpu(void *state, const char *name, uint64_t *out)
{
    for (uint32_t id = btf__type_cnt(state); id-- > 1;) {
        const struct btf_type *section = btf__type_by_id(state, id);
        if (!btf_is_datasec(section) || !is_named(state, section->name_off, ".data..percpu"))
            continue;
        for (uint32_t i = 0; i < btf_vlen(section); i++) {
            const struct btf_var_secinfo *entry = &btf_var_secinfos(section)[i];
            const struct btf_type *variable = btf__type_by_id(state, entry->type);
            if (variable && is_named(state, variable->name_off, name)) {
                *out = entry->offset;
                return true;
            }
        }
        break;
    }
    return false;
}

static void destroy(void *state)
{
    btf__free(state);
}

struct kernel_types *types_from_btf(const void *data, size_t available)
{
    static const struct type_source source = {find, member, size, constant, per_cpu, destroy};
    struct btf_header header;
    struct cursor c = cursor_over(data, available);
    cursor_read(&c, &header, sizeof header);
    uint64_t total = (uint64_t)header.hdr_len + header.str_off + header.str_len;
    if (c.failed || header.magic != BTF_MAGIC || total > available)
        return NULL;
    libbpf_print_fn_t print = libbpf_set_print(NULL);
    struct btf *btf = btf__new(data, (uint32_t)total);
    libbpf_set_print(print);
    if (btf && find(btf, "task_struct", false))
        return types_create(&source, btf);
    btf__free(btf);
    return NULL;
}

// The kernel's image holds small BTF too, that of built-in BPF programs.
bool types_btf_is_kernels(const void *data, size_t available)
{
    struct btf_header header;
    struct cursor c = cursor_over(data, available);
    cursor_read(&c, &header, sizeof header);
    return !c.failed && header.type_len == header.str_off && header.type_len >= 1 << 19;
}
