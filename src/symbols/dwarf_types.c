// Copies types out of DWARF. A struct's members are read when they are first needed.
#include <inttypes.h>
#include <string.h>

#include "symbols/variables_state.h"

struct loaded_type {
    struct type type;
    const char *before, *after; // the name's two halves around a declarator: "int (*" ")[4]"
    Dwarf_Die die;
    uint64_t serial; // of the symbols that `die` belongs to
    bool is_pending; // its members have not been sought
    const struct type *definition;
};

static struct loaded_type *loaded_of(const struct type *type)
{
    return CONTAINER_OF(type, struct loaded_type, type);
}

static void set_name(struct loaded_type *loaded, const char *before, const char *after)
{
    struct arena *arena = &loaded->type.owner->arena;
    loaded->before = before;
    loaded->after = after;
    bool is_spaced = *after && *after != ')' && !string_ends(before, "*");
    loaded->type.name =
        *after ? arena_printf(arena, "%s%s%s", before, is_spaced ? " " : "", after) : before;
}

static struct loaded_type *create(struct variables *variables, enum type_kind kind,
                                  const char *name, uint64_t size)
{
    struct loaded_type *loaded = ARENA_NEW(&variables->arena, struct loaded_type);
    loaded->type = (struct type){.kind = kind, .size = size, .owner = variables};
    set_name(loaded, variables_intern(variables, name), "");
    vec_push(&variables->all_types, &loaded->type);
    return loaded;
}

static unsigned pointer_size(const struct variables *variables)
{
    return cpu_info(symbols_target(variables->symbols)->cpu)->pointer_size == 4 ? 4 : 8;
}

static void point_to(struct loaded_type *loaded, const struct type *target, const char *mark)
{
    struct variables *variables = loaded->type.owner;
    const struct loaded_type *inner = loaded_of(target);
    bool wraps = *inner->after && *inner->after != ')';
    loaded->type.target = target;
    loaded->type.size = pointer_size(variables);
    set_name(loaded,
             arena_printf(&variables->arena, "%s%s%s%s", inner->before,
                          string_ends(inner->before, "*") ? "" : " ", wraps ? "(" : "", mark),
             wraps ? arena_printf(&variables->arena, ")%s", inner->after) : inner->after);
}

static void make_array(struct loaded_type *loaded, const struct type *item, uint64_t count)
{
    struct arena *arena = &loaded->type.owner->arena;
    loaded->type.target = item;
    if (__builtin_mul_overflow(count, type_plain(item)->size, &loaded->type.size))
        loaded->type.size = count = 0;
    loaded->type.count = count;
    const struct loaded_type *inner = loaded_of(item);
    set_name(loaded, inner->before,
             count ? arena_printf(arena, "[%" PRIu64 "]%s", count, inner->after)
                   : arena_printf(arena, "[]%s", inner->after));
}

static const struct type *derive(const struct type *type, enum type_kind kind, uint64_t count)
{
    const uint64_t key[] = {(uintptr_t)type, kind, count};
    union map_value *slot = string_map_slot(&type->owner->derived, key, sizeof key);
    if (!slot->pointer) {
        struct loaded_type *loaded = slot->pointer = create(type->owner, kind, "?", 0);
        if (kind == TYPE_POINTER)
            point_to(loaded, type, "*");
        else
            make_array(loaded, type, count);
    }
    return slot->pointer;
}

const struct type *type_pointer_to(const struct type *type)
{
    return derive(type, TYPE_POINTER, 0);
}

const struct type *type_array_of(const struct type *type, uint64_t count)
{
    return derive(type, TYPE_ARRAY, count);
}

// Adds one word of a name such as "unsigned long int". False if it is not a keyword.
static bool add_keyword(struct type *type, const char *word, unsigned long_size)
{
    static const struct {
        const char *word;
        enum type_kind kind;
        uint8_t size; // 0 for a pointer's
        bool is_unsigned, is_character;
    } words[] = {
        {"bool", TYPE_BOOL, 1, true, false},         {"_Bool", TYPE_BOOL, 1, true, false},
        {"char", TYPE_INTEGER, 1, false, true},      {"wchar_t", TYPE_INTEGER, 4, false, true},
        {"char16_t", TYPE_INTEGER, 2, true, true},   {"char32_t", TYPE_INTEGER, 4, true, true},
        {"short", TYPE_INTEGER, 2, false, false},    {"__int64", TYPE_INTEGER, 8, false, false},
        {"float", TYPE_FLOAT, 4, false, false},      {"double", TYPE_FLOAT, 8, false, false},
        {"int8_t", TYPE_INTEGER, 1, false, false},   {"uint8_t", TYPE_INTEGER, 1, true, false},
        {"int16_t", TYPE_INTEGER, 2, false, false},  {"uint16_t", TYPE_INTEGER, 2, true, false},
        {"int32_t", TYPE_INTEGER, 4, false, false},  {"uint32_t", TYPE_INTEGER, 4, true, false},
        {"int64_t", TYPE_INTEGER, 8, false, false},  {"uint64_t", TYPE_INTEGER, 8, true, false},
        {"ssize_t", TYPE_INTEGER, 0, false, false},  {"size_t", TYPE_INTEGER, 0, true, false},
        {"intptr_t", TYPE_INTEGER, 0, false, false}, {"uintptr_t", TYPE_INTEGER, 0, true, false},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!string_equal(word, words[i].word))
            continue;
        bool is_long_double = words[i].kind == TYPE_FLOAT && type->size == long_size;
        type->kind = words[i].kind;
        type->size = is_long_double ? 16 : words[i].size ? words[i].size : long_size;
        type->is_signed &= !words[i].is_unsigned;
        type->is_character = words[i].is_character;
        return true;
    }
    if (string_equal(word, "void"))
        type->kind = TYPE_VOID;
    else if (string_equal(word, "unsigned"))
        type->is_signed = false;
    else if (string_equal(word, "long"))
        type->size = type->size ? 8 : long_size;
    else
        return string_equal(word, "int") || string_equal(word, "signed");
    return true;
}

const struct type *type_built_in(struct variables *variables, const char *name)
{
    const union map_value *known = string_map_find(&variables->built_in, name, strlen(name));
    if (known)
        return known->pointer;
    struct type type = {.kind = TYPE_INTEGER, .is_signed = true};
    SCOPED(free) char *words = xstrdup(name);
    for (char *rest = words; rest;)
        if (!add_keyword(&type, strsep(&rest, " "), pointer_size(variables)))
            return NULL;
    uint64_t size = type.size || type.kind == TYPE_VOID ? type.size : 4;
    struct loaded_type *loaded = create(variables, type.kind, name, size);
    loaded->type.is_signed = type.is_signed;
    loaded->type.is_character = type.is_character;
    return string_map_slot(&variables->built_in, name, strlen(name))->pointer = loaded;
}

static void read_base(struct type *type, Dwarf_Die *die)
{
    uint64_t encoding = die_number(die, DW_AT_encoding, 0);
    type->is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
    type->is_character = encoding == DW_ATE_signed_char || encoding == DW_ATE_unsigned_char ||
                         encoding == DW_ATE_UTF || string_equal(type->name, "wchar_t");
    if (encoding == DW_ATE_boolean)
        type->kind = TYPE_BOOL;
    else if (encoding == DW_ATE_float)
        type->kind = TYPE_FLOAT;
    else if (type->is_signed || type->is_character || encoding == DW_ATE_unsigned)
        type->kind = TYPE_INTEGER;
    if (!type->size || type->size > 16)
        type->kind = TYPE_OPAQUE;
}

static void read_enumerators(struct type *type, Dwarf_Die *die)
{
    const struct type *stored = type_plain(type_of_die(type->owner, die));
    type->kind = type->size && type->size <= 8 ? TYPE_ENUM : TYPE_OPAQUE;
    type->is_signed = stored->kind == TYPE_VOID || stored->is_signed;
    Dwarf_Die child;
    for (bool more = die_first(die, &child); more; more = die_next(&child))
        if (dwarf_tag(&child) == DW_TAG_enumerator && dwarf_diename(&child))
            vec_push(&type->members, {.name = variables_intern(type->owner, dwarf_diename(&child)),
                                      .offset = die_number(&child, DW_AT_const_value, 0)});
}

static uint64_t dimension_of(Dwarf_Die *range)
{
    Dwarf_Attribute bound;
    if (dwarf_attr(range, DW_AT_count, &bound))
        return die_number(range, DW_AT_count, 0);
    return die_number(range, DW_AT_upper_bound, UINT64_MAX) + 1;
}

static void read_array(struct loaded_type *loaded, Dwarf_Die *die)
{
    DEFER(vec_deinit) u64_vec dimensions = {0};
    Dwarf_Die child;
    for (bool more = die_first(die, &child); more; more = die_next(&child))
        if (dwarf_tag(&child) == DW_TAG_subrange_type)
            vec_push(&dimensions, dimension_of(&child));
    const struct type *item = type_of_die(loaded->type.owner, die);
    for (size_t i = dimensions.count; i > 1; i--)
        item = type_array_of(item, dimensions.items[i - 1]);
    make_array(loaded, item, dimensions.count ? dimensions.items[0] : 0);
    loaded->type.kind = TYPE_ARRAY;
    loaded->type.is_vector = die_flag(die, DW_AT_GNU_vector);
}

static void read_function(struct loaded_type *loaded, Dwarf_Die *die)
{
    struct variables *variables = loaded->type.owner;
    DEFER(buffer_deinit) struct buffer list = {0};
    Dwarf_Die child;
    for (bool more = die_first(die, &child); more; more = die_next(&child)) {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_formal_parameter || tag == DW_TAG_unspecified_parameters)
            buffer_printf(&list, "%s%s", list.size ? ", " : "",
                          tag == DW_TAG_formal_parameter ? type_of_die(variables, &child)->name
                                                         : "...");
    }
    loaded->type.kind = TYPE_FUNCTION;
    loaded->type.target = type_of_die(variables, die);
    set_name(loaded, loaded->type.target->name,
             arena_printf(&variables->arena, "(%s)", buffer_text(&list)));
}

static void read_alias(struct loaded_type *loaded, Dwarf_Die *die, const char *qualifier)
{
    struct variables *variables = loaded->type.owner;
    const struct type *target = type_of_die(variables, die);
    const struct type *character = qualifier ? NULL : type_built_in(variables, loaded->type.name);
    if (character && character->is_character && character->size == type_plain(target)->size)
        target = character; // C's wchar_t is a plain int
    // Only damaged DWARF makes a circle of aliases.
    for (const struct type *step = target; step != &loaded->type; step = step->target) {
        if (step->kind != TYPE_ALIAS) {
            loaded->type.kind = TYPE_ALIAS;
            loaded->type.target = target;
            break;
        }
    }
    if (!qualifier)
        return;
    const struct loaded_type *inner = loaded_of(target);
    if (!*qualifier || string_starts(inner->before, qualifier))
        set_name(loaded, inner->before, inner->after);
    else if (string_ends(inner->before, "*"))
        set_name(loaded, arena_printf(&variables->arena, "%s%s", inner->before, qualifier),
                 inner->after);
    else
        set_name(loaded, arena_printf(&variables->arena, "%s %s", qualifier, inner->before),
                 inner->after);
}

static void read_member_offset(Dwarf_Die *die, struct type_member *member)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_getlocation(dwarf_attr(die, DW_AT_data_member_location, &attribute), &ops, &count))
        return;
    // A virtual base: dup, deref, N, minus, deref, plus.
    member->is_virtual = count == 6 && ops[0].atom == DW_OP_dup;
    const Dwarf_Op *op = &ops[member->is_virtual ? 2 : 0];
    if (count)
        member->offset = op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31
                             ? (uint64_t)op->atom - DW_OP_lit0
                             : op->number;
}

static void add_member(struct type *type, Dwarf_Die *die)
{
    struct type_member member = {
        .name = variables_intern(type->owner, dwarf_diename(die)),
        .type = type_of_die(type->owner, die),
        .is_base = dwarf_tag(die) == DW_TAG_inheritance,
        .bit_size = (unsigned)MIN(die_number(die, DW_AT_bit_size, 0), 64),
    };
    read_member_offset(die, &member);
    if (member.bit_size) {
        uint64_t bit = member.offset * 8 + die_number(die, DW_AT_data_bit_offset, 0);
        // Before DWARF 4, bits count from the most significant one of a storage unit.
        if (dwarf_hasattr(die, DW_AT_bit_offset))
            bit += die_number(die, DW_AT_byte_size, type_plain(member.type)->size) * 8 -
                   die_number(die, DW_AT_bit_offset, 0) - member.bit_size;
        member.offset = bit / 8;
        member.bit_offset = bit % 8;
    }
    if (member.is_base) {
        member.name = member.type->name;
        type->has_vtable |= member.is_virtual || type_plain(member.type)->has_vtable;
    }
    type->has_vtable |= member.name && string_starts(member.name, "_vptr");
    if (member.name || !member.bit_size)
        vec_push(&type->members, member);
}

// Whether it is a destructor, or a constructor from the class itself, that somebody wrote.
static bool is_copy_code(Dwarf_Die *class, Dwarf_Die *method)
{
    const char *name = dwarf_diename(method), *class_name = dwarf_diename(class);
    if (!name || !class_name || die_flag(method, DW_AT_artificial) ||
        die_flag(method, DW_AT_deleted) || die_number(method, DW_AT_defaulted, 0) == 1)
        return false;
    if (*name == '~')
        return true;
    Dwarf_Die self, other, type;
    if (strlen(name) != strcspn(class_name, "<") || !string_starts(class_name, name) ||
        dwarf_child(method, &self) || dwarf_siblingof(&self, &other) ||
        !die_follow(&other, DW_AT_type, &type))
        return false;
    int tag = dwarf_tag(&type);
    return (tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type) &&
           die_follow(&type, DW_AT_type, &type) && dwarf_peel_type(&type, &type) == 0 &&
           type.addr == class->addr;
}

static void read_members(struct loaded_type *loaded)
{
    struct type *type = &loaded->type;
    loaded->is_pending = false;
    if (loaded->serial != type->owner->serial || die_flag(&loaded->die, DW_AT_declaration)) {
        const struct type *found = variables_find_type(type->owner, NULL, type->name);
        if (found && found != type && found->kind == TYPE_STRUCT)
            loaded->definition = found;
        return;
    }
    type->is_complete = true;
    type->has_copy_code =
        die_number(&loaded->die, DW_AT_calling_convention, 0) == DW_CC_pass_by_reference;
    Dwarf_Die child;
    for (bool more = die_first(&loaded->die, &child); more; more = die_next(&child)) {
        int tag = dwarf_tag(&child);
        if ((tag == DW_TAG_member && !die_flag(&child, DW_AT_declaration)) ||
            tag == DW_TAG_inheritance)
            add_member(type, &child);
        else if (tag == DW_TAG_template_type_parameter)
            vec_push(&type->template_arguments, {.type = type_of_die(type->owner, &child)});
        else if (tag == DW_TAG_subprogram)
            type->has_copy_code |= is_copy_code(&loaded->die, &child);
    }
}

const struct type *type_plain(const struct type *type)
{
    while (type->kind == TYPE_ALIAS)
        type = type->target;
    struct loaded_type *loaded = loaded_of(type);
    if (loaded->is_pending)
        read_members(loaded);
    return loaded->definition ? type_plain(loaded->definition) : type;
}

static bool is_in_c(Dwarf_Die *die)
{
    Dwarf_Die unit;
    int language = dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11;
}

static void read_type(struct loaded_type *loaded, Dwarf_Die *die)
{
    struct type *type = &loaded->type;
    switch (dwarf_tag(die)) {
    case DW_TAG_base_type:
        read_base(type, die);
        break;
    case DW_TAG_enumeration_type:
        read_enumerators(type, die);
        break;
    case DW_TAG_unspecified_type: // of nullptr
    case DW_TAG_pointer_type:
        point_to(loaded, type_of_die(type->owner, die), "*");
        type->kind = TYPE_POINTER;
        break;
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
        point_to(loaded, type_of_die(type->owner, die),
                 dwarf_tag(die) == DW_TAG_reference_type ? "&" : "&&");
        type->kind = TYPE_REFERENCE;
        break;
    case DW_TAG_array_type:
        read_array(loaded, die);
        break;
    case DW_TAG_subprogram:
    case DW_TAG_subroutine_type:
        read_function(loaded, die);
        break;
    case DW_TAG_typedef:
        read_alias(loaded, die, NULL);
        break;
    case DW_TAG_const_type:
        read_alias(loaded, die, "const");
        break;
    case DW_TAG_volatile_type:
        read_alias(loaded, die, "volatile");
        break;
    case DW_TAG_atomic_type:
    case DW_TAG_restrict_type:
        read_alias(loaded, die, "");
        break;
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
        type->kind = TYPE_STRUCT;
        loaded->is_pending = true;
        if (!dwarf_diename(die)) // it could not be found again by its name
            read_members(loaded);
        break;
    }
}

const struct type *type_from_die(struct variables *variables, Dwarf_Die *die)
{
    static _Thread_local unsigned depth;
    Dwarf_Die defined;
    if (dwarf_hasattr(die, DW_AT_signature) && die_follow(die, DW_AT_signature, &defined))
        die = &defined;
    const struct type *known = map_get(&variables->types, (uintptr_t)die->addr);
    if (known)
        return known;
    DEFER(buffer_deinit) struct buffer name = {0};
    const char *own = die_string(die, DW_AT_name);
    if (own && dwarf_tag(die) != DW_TAG_base_type && !is_in_c(die)) {
        Dwarf_Die declaration = die_declaration(*die);
        die_append_scopes(&declaration, &name);
    }
    buffer_puts(&name, own ? own : "<unnamed>");
    struct loaded_type *loaded =
        create(variables, TYPE_OPAQUE, buffer_text(&name), die_number(die, DW_AT_byte_size, 0));
    loaded->die = *die;
    loaded->serial = variables->serial;
    map_slot(&variables->types, (uintptr_t)die->addr)->pointer = loaded;
    if (++depth < DEEPEST_NESTING)
        read_type(loaded, die);
    depth--;
    return &loaded->type;
}

const struct type *type_of_die(struct variables *variables, Dwarf_Die *die)
{
    Dwarf_Die type;
    return die_follow(die, DW_AT_type, &type) ? type_from_die(variables, &type)
                                              : type_built_in(variables, "void");
}
