#include "locks/d/types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <string.h>

#include "base/strings.h"

void d_types_deinit(struct d_types *types)
{
    btf__free(types->btf);
}

struct error *d_types_load(struct d_types *types)
{
    if (types->btf)
        return NULL;
    libbpf_set_print(NULL);
    types->btf = btf__parse_raw("/sys/kernel/btf/vmlinux");
    if (types->btf)
        return NULL;
    return error_remedy(error_errno("the kernel's types (BTF): /sys/kernel/btf/vmlinux"),
                        "use a kernel built with CONFIG_DEBUG_INFO_BTF; scripts with only BEGIN, "
                        "END and tick-N work without it");
}

struct d_type d_type_pointer(struct d_types *types, struct d_type target)
{
    return (struct d_type){
        .kind = D_POINTER, .size = 8, .target = arena_copy(types->arena, &target, sizeof target)};
}

// C's integer keywords, in any order.
static bool from_keywords(const char *name, struct d_type *out)
{
    *out = D_INT;
    while (*name) {
        size_t length = strcspn(name, " ");
        char word[16] = "";
        memcpy(word, name, MIN(length, sizeof word - 1));
        if (string_equal(word, "unsigned"))
            out->is_signed = false;
        else if (string_equal(word, "char"))
            out->size = 1;
        else if (string_equal(word, "short"))
            out->size = 2;
        else if (string_equal(word, "long"))
            out->size = 8;
        else if (!string_equal(word, "int") && !string_equal(word, "signed"))
            return false;
        name += length + (name[length] == ' ');
    }
    return true;
}

struct d_type d_type_from_name(struct d_types *types, const char *name)
{
    static const struct {
        const char *name;
        uint32_t size;
        bool is_signed;
    } integers[] = {
        {"int8_t", 1, true},     {"int16_t", 2, true},   {"int32_t", 4, true},
        {"int64_t", 8, true},    {"uint8_t", 1, false},  {"uint16_t", 2, false},
        {"uint32_t", 4, false},  {"uint64_t", 8, false}, {"intptr_t", 8, true},
        {"uintptr_t", 8, false}, {"size_t", 8, false},   {"ssize_t", 8, true},
        {"pid_t", 4, true},      {"uid_t", 4, false},    {"id_t", 4, true},
        {"uint_t", 4, false},    {"ulong_t", 8, false},  {"uchar_t", 1, false},
        {"ushort_t", 2, false},  {"hrtime_t", 8, true},  {"processorid_t", 4, true},
    };
    size_t length = strlen(name);
    if (string_ends(name, "*")) {
        length -= 1 + string_ends(name, " *");
        return d_type_pointer(types,
                              d_type_from_name(types, arena_strndup(types->arena, name, length)));
    }
    for (size_t i = 0; i < COUNT_OF(integers); i++)
        if (string_equal(name, integers[i].name))
            return D_INTEGER_TYPE(integers[i].size, integers[i].is_signed);
    struct d_type type;
    if (from_keywords(name, &type))
        return type;
    if (string_equal(name, "void"))
        return (struct d_type){.kind = D_VOID};
    if (string_equal(name, "string"))
        return (struct d_type){.kind = D_STRING};
    return (struct d_type){.kind = D_NAMED, .name = name};
}

static struct d_type from_btf(struct d_types *types, uint32_t id)
{
    const struct btf_type *type = btf__type_by_id(types->btf, id);
    const char *name = btf__name_by_offset(types->btf, type->name_off);
    switch (btf_kind(type)) {
    case BTF_KIND_INT:
        if (type->size > 8)
            break;
        return D_INTEGER_TYPE(type->size, btf_int_encoding(type) & BTF_INT_SIGNED);
    case BTF_KIND_ENUM:
    case BTF_KIND_ENUM64:
        return D_INTEGER_TYPE(type->size, btf_kflag(type));
    case BTF_KIND_PTR:
        return d_type_pointer(types, from_btf(types, type->type));
    case BTF_KIND_ARRAY: {
        struct d_type array = d_type_pointer(types, from_btf(types, btf_array(type)->type));
        array.kind = D_ARRAY;
        array.size = array.target->size * btf_array(type)->nelems;
        return array;
    }
    case BTF_KIND_STRUCT:
    case BTF_KIND_UNION:
        name = arena_printf(types->arena, "%s %s", btf_is_union(type) ? "union" : "struct",
                            *name ? name : "{...}");
        return (struct d_type){.kind = D_RECORD, .size = type->size, .btf_id = id, .name = name};
    case BTF_KIND_TYPEDEF: {
        struct d_type meant = from_btf(types, type->type);
        meant.name = name;
        return meant;
    }
    case BTF_KIND_CONST:
    case BTF_KIND_VOLATILE:
    case BTF_KIND_RESTRICT:
    case BTF_KIND_TYPE_TAG:
        return from_btf(types, type->type);
    }
    return (struct d_type){.kind = D_VOID};
}

struct error *d_type_resolve(struct d_types *types, struct d_type *type)
{
    if (type->kind != D_NAMED)
        return NULL;
    TRY(d_types_load(types));
    // The provider's name for a type that the kernel leaves without a tag.
    const char *name = string_equal(type->name, "struct rwlock") ? "rwlock_t" : type->name;
    const char *space = strchr(name, ' ');
    unsigned kind = string_starts(name, "struct ")  ? BTF_KIND_STRUCT
                    : string_starts(name, "union ") ? BTF_KIND_UNION
                    : string_starts(name, "enum ")  ? BTF_KIND_ENUM
                                                    : BTF_KIND_TYPEDEF;
    int id = btf__find_by_name_kind(types->btf, space ? space + 1 : name, kind);
    if (id <= 0)
        return error_new("the kernel has no type %s", name);
    *type = from_btf(types, id);
    return NULL;
}

static bool find_member(struct d_types *types, uint32_t id, const char *name, struct d_member *out,
                        struct suggestion *near)
{
    const struct btf_type *record = btf__type_by_id(types->btf, id);
    for (unsigned i = 0; i < btf_vlen(record); i++) {
        const struct btf_member *member = &btf_members(record)[i];
        const char *own = btf__name_by_offset(types->btf, member->name_off);
        if (string_equal(own, name)) {
            *out =
                (struct d_member){from_btf(types, member->type), btf_member_bit_offset(record, i),
                                  btf_member_bitfield_size(record, i)};
            return true;
        }
        if (*own) {
            suggestion_offer(near, own);
            continue;
        }
        struct d_type inner = from_btf(types, member->type);
        if (inner.kind == D_RECORD && find_member(types, inner.btf_id, name, out, near)) {
            out->bit_offset += btf_member_bit_offset(record, i);
            return true;
        }
    }
    return false;
}

struct error *d_type_member(struct d_types *types, struct d_type record, const char *name,
                            struct d_member *out)
{
    struct suggestion near = {.typed = name};
    if (find_member(types, record.btf_id, name, out, &near))
        return NULL;
    struct error *err = error_new("%s is not a member of %s in this kernel", name, record.name);
    return near.best ? error_remedy(err, "did you mean %s?", near.best) : err;
}

const char *d_type_describe(struct d_types *types, struct d_type type)
{
    static const char *const plain[] = {
        [D_VOID] = "void",     [D_INTEGER] = "integer", [D_STRING] = "string", [D_STACK] = "stack",
        [D_USTACK] = "ustack", [D_SYMBOL] = "symbol",   [D_MODULE] = "module",
    };
    if (type.target)
        return arena_printf(types->arena, "%s %s", d_type_describe(types, *type.target),
                            type.kind == D_POINTER ? "*" : "[]");
    return type.kind < COUNT_OF(plain) ? plain[type.kind] : type.name;
}

bool d_is_scalar(struct d_type type)
{
    return type.kind == D_INTEGER || type.kind == D_POINTER;
}

uint32_t d_slot_size(struct d_type type)
{
    return MAX(type.size, 8);
}

uint64_t d_wrap(struct d_type type, uint64_t value)
{
    if (!type.size || type.size >= 8)
        return value;
    unsigned spare = 64 - 8 * type.size;
    return type.is_signed ? (uint64_t)((int64_t)(value << spare) >> spare)
                          : value << spare >> spare;
}

uint64_t d_word(const void *slot)
{
    uint64_t word;
    memcpy(&word, slot, sizeof word);
    return word;
}
