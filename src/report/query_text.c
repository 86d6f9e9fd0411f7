// A value with its members and items indented below it, as WinDbg's dx shows them.
#include <inttypes.h>

#include "query/native.h"
#include "report/query.h"

enum {
    NAME_WIDTH = 16,
    INDENT = 4,
    INNER_LIMIT = 100, // items of a sequence within the result
};

struct tree {
    struct sink sink;
    struct text *out;
    const struct value_format *format;
    const struct query_view *view;
    unsigned level;
    uint64_t index, first, end; // of the items
};

static void print_value(struct query *query, const struct tree *tree, const char *name,
                        struct value *value);

void query_text_more(struct text *out, int indent, uint64_t shown)
{
    text_styled(out, TEXT_FAINT,
                "%*s[...] stopped at %s items: -c %" PRIu64 " goes on, and ,N after the "
                "expression shows N\n",
                indent, "", text_count(shown).string, shown);
}

static bool print_item(struct query *query, struct sink *sink, struct value *item)
{
    struct tree *tree = CONTAINER_OF(sink, struct tree, sink);
    uint64_t index = tree->index++;
    if (index == tree->end && tree->level == 1)
        query_text_more(tree->out, INDENT, index);
    else if (index == tree->end)
        text_styled(tree->out, TEXT_FAINT, "%*s[...]\n", (int)tree->level * INDENT, "");
    if (index >= tree->first && index < tree->end) {
        SCOPED(free) char *name = xasprintf("[0x%" PRIx64 "]", index);
        print_value(query, tree, name, item);
    }
    return index < tree->end && !ferror(tree->out->stream);
}

static void print_method(const struct method *method, void *context)
{
    const struct tree *tree = context;
    text_styled(tree->out, TEXT_FAINT, "%*s%s(%s)\n", (int)tree->level * INDENT, "", method->name,
                method->parameters);
}

// What is shown below a program's value: what it refers or points to. NULL for nothing.
static struct value *content_of(struct query *query, struct value *value,
                                const struct value_format *format)
{
    if (value->class != &native_class)
        return value;
    value = NEED(native_unreferenced(query, value));
    const struct place *place = &native_of(value)->place;
    if ((!place->in_memory && !place->known) || format->text_unit ||
        (native_is_text(value) && !format->raw && !format->radix))
        return NULL;
    struct value *pointer = format->raw ? NULL : container_pointer(query, value);
    value = pointer ? pointer : value;
    const struct type *type = type_plain(native_of(value)->type);
    uint64_t address;
    if (type->kind != TYPE_POINTER)
        return value;
    if (!type_plain(type->target)->size || !native_pointer_bits(query, value, &address) || !address)
        return NULL;
    value = NEED(native_item(query, value, 0));
    value = format->raw ? value : native_derived(query, value);
    if (type_plain(type->target)->kind != TYPE_STRUCT || native_is_text(value))
        return record_add(value_record(query, &record_class), "*", value);
    return native_read(query, value, &(char){0}, 1) ? value : NULL;
}

static void print_members(struct query *query, struct tree *below, struct value *value)
{
    struct value *members = value_members(query, value, MEMBERS_ALL);
    for (size_t i = 0; members && i < members->held.count && query_goes_on(query); i++) {
        struct value *member = members->held.items[i];
        SCOPED(free) char *number = xasprintf("[0x%zx]", i);
        if (member->class != &null_class || members == value)
            print_value(query, below, record_name(members, i) ? record_name(members, i) : number,
                        member);
    }
}

static void print_content(struct query *query, const struct tree *tree, struct value *value)
{
    const struct query_view *view = tree->view;
    struct tree below = {{.take = print_item}, tree->out,         tree->format, view,
                         tree->level + 1,      .end = INNER_LIMIT};
    if (!tree->level) {
        below.first = view->skip;
        below.end = view->skip + MIN(view->limit, UINT64_MAX - view->skip);
    }
    struct value *content = content_of(query, value, tree->format);
    if (content) {
        bool is_native = content->class == &native_class;
        struct value *items = is_native && tree->format->raw && !native_pointee(content)
                                  ? NULL
                                  : value_as_sequence(query, content);
        if ((!items || !is_native) && (!content->class->is_scalar || !tree->level))
            print_members(query, &below, content);
        if (items && items->class != &named_list_class && value_each(query, items, &below.sink) &&
            !below.index && !is_native)
            text_styled(tree->out, TEXT_FAINT, "%*s(no items)\n", (int)below.level * INDENT, "");
    }
    // The line above already shows a fault of the value itself.
    struct value *fault =
        tree->level || value->class == &native_class ? query_catch(query, NULL) : NULL;
    if (fault && value->class == &native_class && native_pointee(value))
        text_print(tree->out, "%*s<%s>\n", (int)below.level * INDENT, "", fault->data);
    else if (fault && value->class != &native_class)
        print_value(query, &below, "[...]", fault);
    if (tree->level || query->error)
        return;
    if (view->methods)
        value_methods(query, value, print_method, &below);
    for (const struct method *own = value->class->methods; !view->methods && own && own->name;
         own++)
        print_method(own, &below);
}

static void print_value(struct query *query, const struct tree *tree, const char *name,
                        struct value *value)
{
    POOL_SCOPE(query);
    bool is_native = value->class == &native_class;
    bool expands = tree->level < tree->view->depth;
    struct value_format format = *tree->format;
    format.bare |= value->class == &string_class;
    DEFER(buffer_deinit) struct buffer summary = {0};
    value_summarise(query, value, &format, &summary);
    if (query->error)
        return;
    if (expands && *buffer_text(&summary) == '{' && value->class != &string_class &&
        !string_equal(buffer_text(&summary), "{}"))
        buffer_truncate(&summary, 0); // the lines below say it in full
    text_print(tree->out, "%*s%-*s%s%s", (int)tree->level * INDENT, "",
               summary.size || is_native ? NAME_WIDTH : 0, name,
               summary.size || value->class == &string_class ? " : " : "", buffer_text(&summary));
    if (is_native)
        text_styled(tree->out, TEXT_FAINT, " [Type: %s]", native_of(value)->type->name);
    text_print(tree->out, "\n");
    if (expands)
        print_content(query, tree, value);
}

struct error *query_text(struct text *out, struct query *query, const char *title,
                         const struct query_result *result, const struct query_view *view)
{
    if (view->grid)
        return query_grid(out, query, result, view);
    // A result that is one unreadable number is a failure, not an answer.
    if (value_load(query, result->value))
        print_value(query, &(struct tree){.out = out, .format = &result->format, .view = view},
                    title, result->value);
    return query_take_error(query);
}
