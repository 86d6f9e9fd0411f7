// Arrays and the containers of libstdc++ as sequences. A class is recognised by its name and its
// members, so one of another layout is simply shown by its members.
#include <inttypes.h>
#include <string.h>

#include "query/native.h"

// How the items are linked.
enum walk {
    WALK_ARRAY,
    WALK_LIST, // each node starts with the next one's address
    WALK_TREE,
    WALK_DEQUE,
};

// In libstdc++'s _Rb_tree_node_base.
enum {
    TREE_PARENT = 8,
    TREE_LEFT = 16,
    TREE_RIGHT = 24,
    TREE_NODE_SIZE = 32,
    TREE_HEIGHT = 128,
    DEQUE_BLOCK = 512,
};

// A sequence of this class holds the array, or the container that it came from.
struct container {
    enum walk walk;
    const struct type *item;
    uint64_t first, count;
    uint64_t offset; // of the item in a node; in a deque, how many items precede the first
};

static bool is_class(const struct type *type, const char *name)
{
    const char *own = type->name;
    if (type->kind != TYPE_STRUCT || !string_starts(own, "std::"))
        return false;
    own += strlen(string_starts(own, "std::__cxx11::") ? "std::__cxx11::" : "std::");
    return string_starts(own, name) && own[strlen(name)] == '<' && string_ends(own, ">");
}

// Follows member names separated by dots. NULL without an error if one is missing.
static struct value *reach(struct query *query, struct value *value, const char *path)
{
    SCOPED(free) char *names = xstrdup(path);
    for (char *rest = names; rest && value;) {
        struct value *members = NEED(native_members(query, value));
        size_t index = record_find(members, strsep(&rest, "."));
        value = index == SIZE_MAX ? NULL : members->held.items[index];
        if (value && value->class != &native_class)
            return NULL;
    }
    return value;
}

static bool reach_bits(struct query *query, struct value *value, const char *path, uint64_t *out)
{
    return value_to_bits(query, NEED(reach(query, value, path)), out);
}

bool container_is_string(const struct type *plain)
{
    if (!is_class(plain, "basic_string") && !is_class(plain, "basic_string_view"))
        return false;
    vec_each (member, &plain->members)
        if (string_equal(member->name, "_M_string_length") || string_equal(member->name, "_M_len"))
            return true;
    return false;
}

struct value *container_characters(struct query *query, struct value *string)
{
    bool is_view = is_class(type_plain(native_of(string)->type), "basic_string_view");
    struct value *start = reach(query, string, is_view ? "_M_str" : "_M_dataplus._M_p");
    uint64_t length;
    if (!start || !reach_bits(query, string, is_view ? "_M_len" : "_M_string_length", &length))
        return query_fault(query, "the layout of this string is not known");
    return native_as_array(query, start, length);
}

static uint64_t alignment_of(const struct type *type, unsigned depth)
{
    type = type_plain(type);
    if (type->kind == TYPE_ARRAY && depth < TREE_HEIGHT)
        return alignment_of(type->target, depth + 1);
    uint64_t alignment = type->kind != TYPE_STRUCT && type->size == 16 ? 16 : 8;
    for (size_t i = 0; type->kind == TYPE_STRUCT && i < type->members.count && depth < 8; i++)
        if (alignment_of(type->members.items[i].type, depth + 1) == 16)
            alignment = 16;
    return alignment;
}

// gcc leaves a template's arguments to the name alone if it was first declared without theirs.
static const struct type *first_argument(struct query *query, const struct type *type)
{
    if (type->template_arguments.count)
        return type->template_arguments.items[0].type;
    SCOPED(free) char *name = xstrdup(strchr(type->name, '<') + 1);
    name[strlen(name) - strlen(string_ends(name, " >") ? " >" : ">")] = '\0';
    return variables_find_type(query->variables, NULL, name);
}

static struct value *iterator_pointer(struct query *query, struct value *value,
                                      const struct type *type)
{
    static const struct {
        const char *name, *node;
        uint64_t links; // their size, or 0 if it points to the item itself
    } kinds[] = {
        {"__gnu_cxx::__normal_iterator<", "_M_current", 0},
        {"std::_Deque_iterator<", "_M_cur", 0},
        {"std::_List_iterator<", "_M_node", 16},
        {"std::_List_const_iterator<", "_M_node", 16},
        {"std::_Rb_tree_iterator<", "_M_node", TREE_NODE_SIZE},
        {"std::_Rb_tree_const_iterator<", "_M_node", TREE_NODE_SIZE},
        {"std::__detail::_Node_iterator<", "_M_cur", 8},
        {"std::__detail::_Node_const_iterator<", "_M_cur", 8},
    };
    for (size_t i = 0; type->kind == TYPE_STRUCT && i < COUNT_OF(kinds); i++) {
        if (!string_starts(type->name, kinds[i].name) || !string_ends(type->name, ">"))
            continue;
        struct value *node = NEED(reach(query, value, kinds[i].node));
        uint64_t address;
        if (!kinds[i].links)
            return node;
        const struct type *item = NEED(first_argument(query, type));
        NEED(value_to_bits(query, node, &address));
        address += address ? ALIGN_UP(kinds[i].links, alignment_of(item, 0)) : 0;
        return native_number(query, type_pointer_to(item), address, native_of(value)->moment);
    }
    return NULL;
}

struct value *container_pointer(struct query *query, struct value *value)
{
    const struct type *type = type_plain(native_of(value)->type);
    struct value *item = iterator_pointer(query, value, type);
    if (item || query->error)
        return item;
    if (is_class(type, "shared_ptr") || is_class(type, "weak_ptr"))
        return reach(query, value, "_M_ptr");
    if (!is_class(type, "unique_ptr") || type->size != 8 || !type->template_arguments.count)
        return NULL;
    const struct type *held = type->template_arguments.items[0].type;
    struct native pointer = *native_of(value);
    pointer.type = type_pointer_to(held->kind == TYPE_ARRAY ? held->target : held);
    return native_new(query, pointer);
}

static bool read_link(struct query *query, struct value *self, uint64_t address, uint64_t *out)
{
    const struct native *origin = native_of(self->held.items[0]);
    return native_read(query, native_at(query, origin->type, address, origin->moment), out,
                       sizeof *out);
}

static bool next_in_tree(struct query *query, struct value *self, uint64_t *node)
{
    uint64_t link, right;
    NEED(read_link(query, self, *node + TREE_RIGHT, &link));
    bool goes_down = link != 0;
    for (unsigned height = 0; height < TREE_HEIGHT; height++) {
        if (goes_down) {
            *node = link;
            NEED(read_link(query, self, *node + TREE_LEFT, &link));
            if (!link)
                return true;
        } else {
            NEED(read_link(query, self, *node + TREE_PARENT, &link) &&
                 read_link(query, self, link + TREE_RIGHT, &right));
            bool was_left = right != *node;
            *node = link;
            if (was_left)
                return true;
        }
    }
    return query_fault(query, "the tree at 0x%" PRIx64 " is damaged", *node);
}

static struct value *container_item(struct query *query, struct value *self, uint64_t index,
                                    uint64_t *node)
{
    const struct container *container = VALUE_DATA(struct container, self);
    struct moment moment = native_of(self->held.items[0])->moment;
    if (container->walk == WALK_ARRAY)
        return native_item(query, self->held.items[0], index);
    if (container->walk == WALK_DEQUE) {
        uint64_t size = type_plain(container->item)->size, per_block = MAX(DEQUE_BLOCK / size, 1);
        index += container->offset;
        NEED(read_link(query, self, container->first + index / per_block * 8, node));
        return native_at(query, container->item, *node + index % per_block * size, moment);
    }
    if (index)
        NEED(container->walk == WALK_LIST ? read_link(query, self, *node, node)
                                          : next_in_tree(query, self, node));
    return native_at(query, container->item, *node + container->offset, moment);
}

static void container_each(struct query *query, struct value *self, struct sink *sink)
{
    const struct container *container = VALUE_DATA(struct container, self);
    uint64_t node = container->first;
    for (uint64_t i = 0; i < container->count; i++) {
        POOL_SCOPE(query);
        if (!sink_give(query, sink, container_item(query, self, i, &node)))
            break;
    }
}

static struct value *container_index(struct query *query, struct value *self, struct value *key)
{
    const struct container *container = VALUE_DATA(struct container, self);
    const struct type *own = type_plain(native_of(self->held.items[0])->type);
    if (container->walk == WALK_ARRAY && key->class == &integer_class &&
        key->bits < container->count)
        return native_item(query, self->held.items[0], key->bits);
    if (!is_class(own, "map") && !is_class(own, "unordered_map"))
        return value_null(query);
    struct value *pairs = NEED(value_collect(query, self));
    vec_each (pair, &pairs->held) {
        bool equal;
        NEED(value_equal(query, NEED(value_member(query, *pair, "first")), key, &equal));
        if (equal)
            return value_member(query, *pair, "second");
    }
    return query_fault(query, "the map has no such key");
}

static const struct value_class container_class = {
    .name = "a sequence", .each = container_each, .index = container_index};

static struct value *make(struct query *query, struct value *origin, struct container container)
{
    if (container.count > (uint64_t)1 << 40)
        return query_fault(query, "its size makes no sense: it may not be constructed yet");
    return value_hold(value_new(query, &container_class, &container, sizeof container), origin);
}

static struct value *of_array(struct query *query, struct value *array)
{
    return make(query, array,
                (struct container){.count = type_plain(native_of(array)->type)->count});
}

static struct value *of_vector(struct query *query, struct value *value)
{
    struct value *start = NEED(reach(query, value, "_M_impl._M_start"));
    const struct type *item = NEED(native_pointee(start));
    uint64_t from, to, size = MAX(type_plain(item)->size, 1);
    NEED(value_to_bits(query, start, &from) && reach_bits(query, value, "_M_impl._M_finish", &to));
    return make(query, start, (struct container){.count = (to - from) / size});
}

static struct value *of_deque(struct query *query, struct value *value)
{
    static const char *const paths[] = {"_M_cur", "_M_first", "_M_node"};
    struct value *ends[] = {NEED(reach(query, value, "_M_impl._M_start")),
                            NEED(reach(query, value, "_M_impl._M_finish"))};
    const struct type *item = NEED(native_pointee(NEED(reach(query, ends[0], *paths))));
    uint64_t words[2][COUNT_OF(paths)], size = NEED(type_plain(item)->size);
    for (size_t end = 0; end < 2; end++)
        for (size_t i = 0; i < COUNT_OF(paths); i++)
            NEED(reach_bits(query, ends[end], paths[i], &words[end][i]));
    uint64_t skipped = (words[0][0] - words[0][1]) / size;
    uint64_t count = (words[1][2] - words[0][2]) / 8 * MAX(DEQUE_BLOCK / size, 1) +
                     (words[1][0] - words[1][1]) / size - skipped;
    return make(query, value, (struct container){WALK_DEQUE, item, words[0][2], count, skipped});
}

static struct value *of_nodes(struct query *query, struct value *value, const struct type *type)
{
    static const struct {
        const char *name, *holder, *first, *count;
        enum walk walk;
        uint64_t links; // their size
    } kinds[] = {
        {"list", NULL, "_M_impl._M_node._M_next", "_M_impl._M_node._M_size", WALK_LIST, 16},
        {"map multimap set multiset", "_M_t", "_M_impl._M_header._M_left", "_M_impl._M_node_count",
         WALK_TREE, TREE_NODE_SIZE},
        {"unordered_map unordered_multimap unordered_set unordered_multiset", "_M_h",
         "_M_before_begin._M_nxt", "_M_element_count", WALK_LIST, 8},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        SCOPED(free) char *names = xstrdup(kinds[i].name);
        bool matches = false;
        for (char *rest = names; rest && !matches;)
            matches = is_class(type, strsep(&rest, " "));
        if (!matches)
            continue;
        struct value *holder = kinds[i].holder ? NEED(reach(query, value, kinds[i].holder)) : value;
        const type_member_vec *arguments = &type_plain(native_of(holder)->type)->template_arguments;
        size_t which = kinds[i].holder != NULL; // the key's type comes first
        struct container container = {.walk = kinds[i].walk};
        NEED(which < arguments->count &&
             reach_bits(query, holder, kinds[i].first, &container.first) &&
             reach_bits(query, holder, kinds[i].count, &container.count));
        container.item = arguments->items[which].type;
        container.offset = ALIGN_UP(kinds[i].links, alignment_of(container.item, 0));
        return make(query, value, container);
    }
    return NULL;
}

struct value *native_as_sequence(struct query *query, struct value *value)
{
    const struct type *type = type_plain(native_of(value)->type);
    if (type->kind == TYPE_REFERENCE)
        type = type_plain(type->target);
    if (type->kind != TYPE_ARRAY && !string_starts(type->name, "std::"))
        return NULL;
    value = NEED(native_unreferenced(query, value));
    if (type->kind == TYPE_ARRAY)
        return of_array(query, value);
    if (is_class(type, "array"))
        return native_as_sequence(query, NEED(reach(query, value, "_M_elems")));
    if (is_class(type, "vector"))
        return of_vector(query, value);
    return is_class(type, "deque") ? of_deque(query, value) : of_nodes(query, value, type);
}
