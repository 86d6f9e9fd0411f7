// The members of the program's structs and classes.
#include <string.h>

#include "query/native.h"

enum {
    DEEPEST_BASES = 32
};

// The struct that a member's name is looked up in, given that or a way to it; else NULL.
static const struct type *struct_behind(const struct type *type)
{
    type = type_plain(type);
    if (type->kind == TYPE_REFERENCE)
        type = type_plain(type->target);
    if (type->kind == TYPE_POINTER)
        type = type_plain(type->target);
    return type->kind == TYPE_STRUCT ? type : NULL;
}

static struct value *object_behind(struct query *query, struct value *value)
{
    value = NEED(native_unreferenced(query, value));
    return native_pointee(value) ? native_item(query, value, 0) : value;
}

static bool read_word(struct query *query, const struct value *near, uint64_t address, int64_t *out)
{
    return native_read(query,
                       native_at(query, native_of(near)->type, address, native_of(near)->moment),
                       out, sizeof *out);
}

static struct value *part_of(struct query *query, const struct value *object,
                             const struct type_member *member)
{
    struct native part = *native_of(object);
    int64_t offset = (int64_t)member->offset, table;
    if (member->is_virtual)
        NEED(native_read(query, object, &table, sizeof table) &&
             read_word(query, object, (uint64_t)table - member->offset, &offset));
    part.type = member->type;
    part.bit_offset = member->bit_offset;
    part.bit_size = member->bit_size;
    part.place.address += (uint64_t)offset;
    part.place.known = (uint64_t)offset < PLACE_BYTES ? part.place.known >> offset : 0;
    if (part.place.known)
        memmove(part.place.bytes, part.place.bytes + offset, PLACE_BYTES - (size_t)offset);
    return native_new(query, part);
}

static bool has_member(const struct type *type, const char *name, bool wants_base, unsigned depth);

// The member of that name, or the base or anonymous member that it is in.
static const struct type_member *first_step(const struct type *type, const char *name,
                                            bool wants_base, unsigned depth)
{
    type = type_plain(type);
    if (type->kind != TYPE_STRUCT || depth > DEEPEST_BASES)
        return NULL;
    vec_each (member, &type->members)
        if (wants_base ? member->is_base && string_equal(type_plain(member->type)->name, name)
                       : string_equal(member->name, name))
            return member;
    vec_each (member, &type->members)
        if ((member->is_base || !member->name) &&
            has_member(member->type, name, wants_base, depth + 1))
            return member;
    return NULL;
}

static bool has_member(const struct type *type, const char *name, bool wants_base, unsigned depth)
{
    return first_step(type, name, wants_base, depth) != NULL;
}

static struct value *follow(struct query *query, struct value *object, const char *name,
                            bool wants_base)
{
    for (unsigned depth = 0; object; depth++) {
        const struct type_member *member =
            NEED(first_step(native_of(object)->type, name, wants_base, depth));
        object = part_of(query, object, member);
        if (string_equal(wants_base ? type_plain(member->type)->name : member->name, name))
            break;
    }
    return object;
}

struct value *native_base(struct query *query, struct value *object, const struct type *base)
{
    return follow(query, object, type_plain(base)->name, true);
}

struct value *native_derived(struct query *query, struct value *object)
{
    static const char prefix[] = "vtable for ";
    const struct native *native = native_of(object);
    uint64_t table;
    int64_t to_top;
    struct symbol symbol;
    if (!type_plain(native->type)->has_vtable || !native->place.in_memory ||
        native_read_memory(query, native->moment, native->place.address, &table, 8) != 8 ||
        !symbols_covering(query->scene.symbols, table - 1, &symbol) ||
        !string_starts(symbol.name, prefix) ||
        native_read_memory(query, native->moment, table - 16, &to_top, 8) != 8)
        return object;
    const struct type *derived =
        variables_find_type(query->variables, NULL, symbol.name + strlen(prefix));
    if (!derived || !has_member(derived, type_plain(native->type)->name, true, 0))
        return object;
    return native_at(query, derived, native->place.address + (uint64_t)to_top, native->moment);
}

static struct value *static_member(struct query *query, const struct type *type, const char *name,
                                   unsigned depth)
{
    SCOPED(free) char *qualified = xasprintf("%s::%s", type->name, name);
    struct variable variable;
    vec_each (module, &query->scene.target->modules)
        if (module->is_main &&
            variables_find_global(query->variables, NULL, module->name, qualified, &variable))
            return native_variable(query, &variable);
    vec_each (member, &type->members) {
        struct value *found = member->is_base && depth < DEEPEST_BASES
                                  ? static_member(query, type_plain(member->type), name, depth + 1)
                                  : NULL;
        if (found)
            return found;
    }
    return NULL;
}

struct value *native_member(struct query *query, struct value *value, const char *name)
{
    const struct type *type = NEED(struct_behind(native_of(value)->type));
    if (!type->is_complete)
        return query_mistake(query, "no debug info defines %s", type->name);
    if (has_member(type, name, false, 0))
        return follow(query, NEED(object_behind(query, value)), name, false);
    struct value *pointer = container_pointer(query, value);
    if (pointer)
        return native_member(query, pointer, name);
    struct value *member =
        string_starts(type->name, "std::") ? NULL : static_member(query, type, name, 0);
    if (member || !type->has_vtable)
        return member;
    return follow(query, native_derived(query, NEED(object_behind(query, value))), name, false);
}

static bool add_members(struct query *query, struct value *object, unsigned depth,
                        struct value *record)
{
    const struct type *type = type_plain(native_of(object)->type);
    if (type->kind != TYPE_STRUCT || depth > DEEPEST_BASES)
        return true;
    vec_each (member, &type->members) {
        struct value *part = NEED(query_catch(query, part_of(query, object, member)));
        if ((member->is_base || !member->name) && part->class == &native_class) {
            NEED(add_members(query, part, depth + 1, record));
        } else if (!string_starts(member->name, "_vptr")) {
            size_t hidden = record_find(record, member->name);
            const struct value *other = hidden == SIZE_MAX ? NULL : record->held.items[hidden];
            if (other && other->class == &native_class && part->class == &native_class &&
                native_of(other)->place.address == native_of(part)->place.address)
                continue; // a virtual base, reached again
            SCOPED(free) char *qualified = xasprintf("%s::%s", type->name, member->name);
            record_add(record, other ? query_intern(query, qualified) : member->name, part);
        }
    }
    return true;
}

struct value *native_members(struct query *query, struct value *value)
{
    struct value *record = value_record(query, &record_class);
    if (struct_behind(native_of(value)->type))
        NEED(add_members(query, NEED(object_behind(query, value)), 0, record));
    return record;
}

void native_member_names(const struct type *type, unsigned depth, string_vec *names)
{
    type = struct_behind(type);
    if (!type || depth > DEEPEST_BASES)
        return;
    vec_each (member, &type->members) {
        if (member->is_base || !member->name)
            native_member_names(member->type, depth + 1, names);
        else if (!string_starts(member->name, "_vptr"))
            vec_push(names, member->name);
    }
}
