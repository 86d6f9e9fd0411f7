#include "query/native.h"
#include "report/query.h"

struct writer {
    struct sink sink;
    struct json *json;
    const struct value_format *format;
    uint64_t skip, limit; // of the items
    bool is_cut;
};

static void write_value(struct query *query, struct writer *writer, const char *key,
                        struct value *value);

static void write_inner(struct query *query, const struct writer *outer, const char *key,
                        struct value *value)
{
    if (!query_descend(query))
        return;
    struct writer writer = {.json = outer->json, .format = outer->format, .limit = UINT64_MAX};
    write_value(query, &writer, key, value);
    query->depth--;
}

static bool write_item(struct query *query, struct sink *sink, struct value *item)
{
    struct writer *writer = CONTAINER_OF(sink, struct writer, sink);
    if (writer->skip) {
        writer->skip--;
        return true;
    }
    writer->is_cut = writer->limit-- == 0;
    if (!writer->is_cut)
        write_inner(query, writer, NULL, item);
    return !writer->is_cut && !ferror(writer->json->stream);
}

static void write_items(struct query *query, struct writer *writer, const char *key,
                        struct value *items)
{
    writer->sink = (struct sink){.take = write_item};
    json_begin_array(writer->json, key);
    value_each(query, items, &writer->sink);
    json_end_array(writer->json);
}

static void write_summary(struct query *query, const struct writer *writer, const char *key,
                          struct value *value)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    value_summarise(query, value, writer->format, &text);
    json_string(writer->json, key, buffer_text(&text));
}

static void write_scalar(struct query *query, const struct writer *writer, const char *key,
                         struct value *value)
{
    struct json *json = writer->json;
    char radix = writer->format->radix;
    if (value->class == &null_class) {
        json_null(json, key);
    } else if (value->class == &truth_class) {
        json_bool(json, key, value->bits);
    } else if (value->class == &real_class) {
        json_double(json, key, value->real);
    } else if (value->class == &string_class) {
        json_string(json, key, value->data);
    } else if (value->class == &error_class) {
        json_begin_object(json, key);
        json_string(json, "error", value->data);
        json_end_object(json);
    } else if (value->class != &integer_class ||
               (radix ? radix != 'd' : value->style == INTEGER_ADDRESS)) {
        write_summary(query, writer, key, value);
    } else if (value->is_signed) {
        json_int(json, key, (int64_t)value->bits);
    } else {
        json_uint(json, key, value->bits);
    }
}

// A program's value as a number, a string or a sequence, where it is one.
static struct value *simplified(struct query *query, struct value *value,
                                const struct value_format *format)
{
    struct value *text =
        format->text_unit ? native_as_string(query, value, format->text_unit) : NULL;
    if (text || query->error || value->class != &native_class)
        return text || query->error ? text : value;
    value = NEED(native_unreferenced(query, value));
    const struct type *type = type_plain(native_of(value)->type);
    const struct place *place = &native_of(value)->place;
    if (!place->in_memory && !place->known)
        return native_read(query, value, &(char){0}, 1) ? value : NULL; // for its message
    if (format->raw && type->kind == TYPE_STRUCT)
        return value;
    if ((type->kind == TYPE_ENUM || (type->kind == TYPE_ARRAY && native_is_text(value))) &&
        !format->radix)
        return native_as_string(query, value, 0);
    value = NEED(value_load(query, value));
    uint64_t address;
    if (native_pointee(value) && (type->kind != TYPE_ARRAY || !type->count))
        return native_pointer_bits(query, value, &address) ? value_address(query, address) : NULL;
    struct value *items = value_as_sequence(query, value);
    return items || query->error ? items : value;
}

static void write_value(struct query *query, struct writer *writer, const char *key,
                        struct value *value)
{
    POOL_SCOPE(query);
    value = query_catch(query, simplified(query, value, writer->format));
    if (!value) {
        json_null(writer->json, key);
    } else if (value->class->is_scalar) {
        write_scalar(query, writer, key, value);
    } else if (value->class == &native_class &&
               type_plain(native_of(value)->type)->kind != TYPE_STRUCT) {
        write_summary(query, writer, key, value);
    } else if (value->class->each && !value->class->members) {
        write_items(query, writer, key, value);
    } else {
        json_begin_object(writer->json, key);
        struct value *members = value_members(query, value, MEMBERS_CHEAP);
        for (size_t i = 0; members && i < members->held.count && query_goes_on(query); i++)
            write_inner(query, writer, record_name(members, i), members->held.items[i]);
        if (value->class->each && !query->error)
            write_items(query, writer, "Items", value);
        json_end_object(writer->json);
    }
}

struct error *query_json(struct json *json, struct query *query, const struct query_result *result,
                         const struct query_view *view)
{
    struct writer writer = {
        .json = json, .format = &result->format, .skip = view->skip, .limit = view->limit};
    if (value_load(query, result->value))
        write_value(query, &writer, "result", result->value);
    else
        json_null(json, "result");
    json_bool(json, "truncated", writer.is_cut);
    return query_take_error(query);
}
