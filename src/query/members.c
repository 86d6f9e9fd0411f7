// Members, methods, indexes and items, whatever the class.
#include <string.h>

#include "query/native.h"

enum {
    MOST_CLASSES = 4, // a value's own and its extensions
    MOST_METHOD_TABLES = MOST_CLASSES + 5,
};

const char *value_kind(const struct value *value)
{
    return value->class == &native_class ? native_of(value)->type->name : value->class->name;
}

static bool is_record(const struct value *value)
{
    return value->class == &record_class || value->class == &named_list_class;
}

static size_t classes_of(struct query *query, const struct value *value,
                         const struct value_class *out[MOST_CLASSES])
{
    size_t count = 0;
    out[count++] = value->class;
    registry_each (extension, class_extensions)
        if (extension->extends == value->class && count < MOST_CLASSES && extension->applies(query))
            out[count++] = &extension->adds;
    return count;
}

struct value *value_as_sequence(struct query *query, struct value *value)
{
    if (value->class == &native_class)
        return native_as_sequence(query, value);
    return value->class->each ? value : NULL;
}

bool value_each(struct query *query, struct value *sequence, struct sink *sink)
{
    if (sequence->class == &error_class)
        return value_load(query, sequence);
    struct value *source = value_as_sequence(query, sequence);
    if (!source && sequence->class != &null_class)
        query_mistake(query, "expected a sequence, not %s", value_kind(sequence));
    if (source && query_descend(query)) {
        source->class->each(query, source, sink);
        query->depth--;
    }
    return !query->error;
}

struct collector {
    struct sink sink;
    struct value *list;
};

static bool collect(struct query *query, struct sink *sink, struct value *item)
{
    return list_add(query, CONTAINER_OF(sink, struct collector, sink)->list, item);
}

struct value *value_collect(struct query *query, struct value *sequence)
{
    struct collector collector = {{.take = collect}, value_list(query)};
    return value_each(query, sequence, &collector.sink) ? collector.list : NULL;
}

static struct value *to_display_string(const struct invocation *call)
{
    struct value_format format = {.bare = call->self->class == &string_class};
    const char *suffix = call->count ? NEED(value_to_text(call->query, call->arguments[0])) : NULL;
    if (suffix && !value_format_parse(suffix, &format))
        return query_mistake(call->query, "'%s' is not a format", suffix);
    DEFER(buffer_deinit) struct buffer text = {0};
    value_summarise(call->query, call->self, &format, &text);
    return value_string(call->query, buffer_text(&text));
}

static const struct method common_methods[] = {
    {"ToDisplayString", "[format]", 0, 1, to_display_string, 0},
    {"ToString", "[format]", 0, 1, to_display_string, 0},
    {0},
};

// In the order of asking.
static size_t method_tables(struct query *query, struct value *self,
                            const struct method *out[MOST_METHOD_TABLES])
{
    const struct value_class *classes[MOST_CLASSES];
    size_t count = 0, class_count = classes_of(query, self, classes);
    for (size_t i = 0; i < class_count; i++)
        if (classes[i]->methods)
            out[count++] = classes[i]->methods;
    if (self->class == &string_class || native_is_text(self))
        out[count++] = string_methods;
    if (value_as_sequence(query, self)) {
        out[count++] = sequence_filters;
        out[count++] = sequence_gatherers;
        out[count++] = sequence_reducers;
    }
    out[count++] = common_methods;
    return count;
}

void value_methods(struct query *query, struct value *self,
                   void (*visit)(const struct method *method, void *context), void *context)
{
    const struct method *tables[MOST_METHOD_TABLES];
    for (size_t i = 0, count = method_tables(query, self, tables); i < count; i++)
        for (const struct method *method = tables[i]; method->name; method++)
            visit(method, context);
}

static const struct method *find_method(struct query *query, struct value *self, const char *name)
{
    const struct method *tables[MOST_METHOD_TABLES];
    for (size_t i = 0, count = method_tables(query, self, tables); i < count; i++)
        for (const struct method *method = tables[i]; method->name; method++)
            if (*method->name == *name && string_equal(method->name, name))
                return method;
    return NULL;
}

static void offer_method(const struct method *method, void *context)
{
    suggestion_offer(context, method->name);
}

static void list_member_names(struct query *query, struct value *self, string_vec *names)
{
    const struct value_class *classes[MOST_CLASSES];
    for (size_t i = 0, count = classes_of(query, self, classes); i < count; i++)
        for (const char *const *name = classes[i]->members; name && *name; name++)
            vec_push(names, *name);
    for (size_t i = 0; is_record(self) && i < self->held.count; i++)
        if (record_name(self, i))
            vec_push(names, record_name(self, i));
    if (self->class == &native_class)
        native_member_names(native_of(self)->type, 0, names);
}

static struct value *unknown_member(struct query *query, struct value *self, const char *name,
                                    const char *what)
{
    enum {
        MOST_LISTED = 16
    };
    const struct method *method = find_method(query, self, name);
    if (method) {
        query_mistake(query, "%s is a method", name);
        return query_remedy(query, "call it: %s(%s)", name, method->parameters);
    }
    DEFER(vec_deinit) string_vec names = {0};
    list_member_names(query, self, &names);
    struct suggestion near = {.typed = name};
    vec_each (other, &names)
        suggestion_offer(&near, *other);
    value_methods(query, self, offer_method, &near);
    query_mistake(query, "%s has no %s '%s'", value_kind(self), what, name);
    if (near.best)
        return query_remedy(query, "did you mean %s?", near.best);
    if (string_equal(name, "TTD"))
        return query_remedy(query, "time travel needs a trace: make one with `hindcast record`");
    if (!names.count || *what != 'm' || string_equal(what, "method"))
        return query_remedy(query, "`dx -v` on it lists what it has");
    DEFER(buffer_deinit) struct buffer list = {0};
    for (size_t i = 0; i < MIN(names.count, MOST_LISTED); i++)
        buffer_printf(&list, "%s%s", i ? ", " : "", names.items[i]);
    return query_remedy(query, "it has %s%s", buffer_text(&list),
                        names.count > MOST_LISTED ? " and more" : "");
}

// NULL without an error if there is none.
static struct value *find_member(struct query *query, struct value *self, const char *name)
{
    if (self->class == &native_class)
        return native_member(query, self, name);
    size_t index = is_record(self) ? record_find(self, name) : SIZE_MAX;
    if (index != SIZE_MAX)
        return self->held.items[index];
    const struct value_class *classes[MOST_CLASSES];
    for (size_t i = 0, count = classes_of(query, self, classes); i < count; i++)
        for (unsigned j = 0; classes[i]->members && classes[i]->members[j]; j++)
            if (*classes[i]->members[j] == *name && string_equal(classes[i]->members[j], name))
                return classes[i]->get(query, self, j);
    return NULL;
}

struct value *value_member(struct query *query, struct value *self, const char *name)
{
    if (self->class == &null_class || self->class == &error_class)
        return value_load(query, self);
    struct value *member = find_member(query, self, name);
    if (member || query->error)
        return member;
    if (string_equal(name, "Length") && (self->class == &string_class || native_is_text(self)))
        return value_signed(query, (int64_t)strlen(NEED(value_to_text(query, self))));
    if (string_equal(name, "Length") && value_as_sequence(query, self))
        return value_invoke(query, self, "Count", NULL, 0);
    return unknown_member(query, self, name, "member");
}

struct value *value_invoke(struct query *query, struct value *self, const char *name,
                           struct value **arguments, size_t count)
{
    if (self->class == &null_class || self->class == &error_class)
        return value_load(query, self);
    if (self->class == &native_class && string_equal(name, "size") && !count)
        return value_member(query, self, "Length");
    if (self->class == &native_class && string_equal(name, "get") && !count) {
        struct value *pointer = container_pointer(query, NEED(native_unreferenced(query, self)));
        if (pointer || query->error)
            return pointer;
    }
    const struct method *method = find_method(query, self, name);
    NEED(!query->error);
    if (!method) {
        struct value *member = find_member(query, self, name);
        if (member && member->class != &lambda_class)
            return query_mistake(query, "%s is a member, not a method: leave out the ()", name);
        return member ? value_call(query, member, arguments, count)
                      : unknown_member(query, self, name, "method");
    }
    if (count < method->least || count > method->most) {
        query_mistake(query, "too %s arguments", count < method->least ? "few" : "many");
        return query_remedy(query, "write %s(%s)", name, method->parameters);
    }
    return method->call(&(struct invocation){query, method, self, arguments, count});
}

struct value *value_index(struct query *query, struct value *self, struct value *key)
{
    if (self->class == &null_class || self->class == &error_class)
        return value_load(query, self);
    key = NEED(value_load(query, key));
    if (self->class == &native_class && key->class == &integer_class) {
        self = NEED(native_unreferenced(query, self));
        if (native_pointee(self))
            return native_item(query, self, key->bits);
    }
    struct value *sequence = value_as_sequence(query, self);
    if (sequence && sequence->class->index) {
        struct value *item = NEED(sequence->class->index(query, sequence, key));
        if (item->class != &null_class)
            return item;
    }
    if (key->class == &string_class)
        return value_member(query, self, key->data);
    if (sequence)
        return value_invoke(query, sequence, "ElementAt", &key, 1);
    if (self->class != &string_class && !native_is_text(self))
        return query_mistake(query, "%s has no items", value_kind(self));
    return value_invoke(query, self, "Substring", (struct value *[]){key, value_signed(query, 1)},
                        2);
}

struct value *value_members(struct query *query, struct value *self, enum member_choice choice)
{
    if (is_record(self))
        return self;
    if (self->class == &native_class)
        return native_members(query, self);
    struct value *record = value_record(query, &record_class);
    const struct value_class *classes[MOST_CLASSES];
    for (size_t i = 0, count = classes_of(query, self, classes); i < count; i++) {
        const struct value_class *class = classes[i];
        uint32_t left_out = (choice < MEMBERS_ALL ? class->costly : 0) |
                            (choice < MEMBERS_CHEAP ? class->minor : 0);
        for (unsigned j = 0; class->members && class->members[j]; j++)
            if (!(left_out >> j & 1))
                record_add(record, class->members[j],
                           NEED(query_catch(query, class->get(query, self, j))));
    }
    return record;
}
