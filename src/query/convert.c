// Values as numbers, truths, strings and positions, and their order.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "query/native.h"

struct value *value_load(struct query *query, struct value *value)
{
    if (value->class == &error_class)
        return query_fault(query, "%s", value->data);
    return value->class == &native_class ? native_load(query, value) : value;
}

static bool is_integer(const struct value *value)
{
    return value->class == &integer_class || value->class == &truth_class;
}

// Also makes an address out of a pointer, an array or a function.
static struct value *load_flat(struct query *query, struct value *value)
{
    value = NEED(value_load(query, value));
    uint64_t address;
    if (!native_pointee(value))
        return value;
    return native_pointer_bits(query, value, &address) ? value_address(query, address) : NULL;
}

bool value_to_bits(struct query *query, struct value *value, uint64_t *out)
{
    value = NEED(load_flat(query, value));
    *out = value->bits;
    if (value->class == &null_class)
        return query_fault(query, "expected a whole number, not null");
    return is_integer(value) ||
           query_mistake(query, "expected a whole number, not %s", value_kind(value));
}

bool value_to_truth(struct query *query, struct value *value, bool *out)
{
    value = NEED(load_flat(query, value));
    *out = value->class == &real_class ? value->real != 0 : is_integer(value) && value->bits;
    return is_integer(value) || value->class == &real_class || value->class == &null_class ||
           query_mistake(query, "expected true or false, not %s", value_kind(value));
}

const char *value_to_text(struct query *query, struct value *value)
{
    struct value *text = native_as_string(query, value, 0);
    if (!text && !query->error)
        text = value_load(query, value);
    if (text && text->class != &string_class)
        return query_mistake(query, "expected a string, not %s", value_kind(text));
    return text ? text->data : NULL;
}

bool value_to_position(struct query *query, struct value *value, struct position *out)
{
    value = NEED(value_load(query, value));
    *out = value->position;
    if (value->class == &position_class)
        return true;
    char *rest = value->data;
    if (value->class == &string_class && isxdigit((unsigned char)*rest)) {
        out->sequence = strtoull(rest, &rest, 16);
        if (*rest == ':' && isxdigit((unsigned char)rest[1])) {
            out->steps = strtoull(rest + 1, &rest, 16);
            if (!*rest)
                return true;
        }
    }
    query_mistake(query, "expected a position, not %s",
                  value->class == &string_class ? value->data : value_kind(value));
    return query_remedy(query, "a position is written \"1A0:12F\"");
}

static double real_of(const struct value *value)
{
    if (value->class == &real_class)
        return value->real;
    return value->is_signed ? (double)(int64_t)value->bits : (double)value->bits;
}

// As in C, -1 is the highest value of an unsigned type of 32 or 64 bits.
static int compare_integers(const struct value *a, const struct value *b)
{
    if (a->is_signed && b->is_signed)
        return COMPARE((int64_t)a->bits, (int64_t)b->bits);
    if (a->is_signed)
        return -compare_integers(b, a);
    if (a->size == 8 || !b->is_signed)
        return COMPARE(a->bits, b->bits);
    int64_t other = (int64_t)b->bits;
    return COMPARE((int64_t)a->bits,
                   a->size == 4 && other < 0 && other >= INT32_MIN ? (uint32_t)other : other);
}

static bool is_number(const struct value *value)
{
    return is_integer(value) || value->class == &real_class;
}

// Makes the two comparable, where one is a string or null.
static bool prepare(struct query *query, struct value **a, struct value **b)
{
    struct value *given[] = {*a, *b}, **out[] = {a, b};
    *a = NEED(load_flat(query, *a));
    *b = NEED(load_flat(query, *b));
    for (size_t i = 0; i < 2; i++) {
        struct value *self = *out[i], **other = out[!i];
        struct position position;
        if (self->class == &null_class && native_pointee(given[!i])) {
            *out[i] = value_address(query, 0);
        } else if (self->class == &string_class && (*other)->class == &position_class) {
            NEED(value_to_position(query, self, &position));
            *out[i] = value_position(query, position);
        } else if (self->class == &string_class && given[!i]->class == &native_class) {
            struct value *text = native_as_string(query, given[!i], 0);
            *other = text ? text : *other;
        }
    }
    return !query->error;
}

static bool compare_prepared(struct query *query, struct value *a, struct value *b, int *order)
{
    *order = 0;
    if (is_integer(a) && is_integer(b)) {
        *order = compare_integers(a, b);
    } else if (is_number(a) && is_number(b)) {
        double x = real_of(a), y = real_of(b);
        *order = isnan(x) || isnan(y) ? !!isnan(x) - !!isnan(y) : COMPARE(x, y);
    } else if (a->class == &null_class || b->class == &null_class) {
        *order = (b->class == &null_class) - (a->class == &null_class);
    } else if (a->class == &string_class && b->class == a->class) {
        *order = strcmp(a->data, b->data);
    } else if (a->class == &position_class && b->class == a->class) {
        *order = position_compare(a->position, b->position);
    } else if (a->class == &record_class && b->class == a->class &&
               a->held.count == b->held.count) {
        NEED(query_descend(query));
        for (size_t i = 0; i < a->held.count && !*order && !query->error; i++)
            value_compare(query, a->held.items[i], b->held.items[i], order);
        query->depth--;
    } else {
        query_mistake(query, "cannot compare %s with %s", value_kind(a), value_kind(b));
    }
    return !query->error;
}

bool value_compare(struct query *query, struct value *a, struct value *b, int *order)
{
    POOL_SCOPE(query);
    return prepare(query, &a, &b) && compare_prepared(query, a, b, order);
}

bool value_equal(struct query *query, struct value *a, struct value *b, bool *equal)
{
    POOL_SCOPE(query);
    NEED(prepare(query, &a, &b));
    int order;
    if (a->class->is_scalar || b->class->is_scalar) {
        NEED(compare_prepared(query, a, b, &order));
    } else {
        DEFER(buffer_deinit) struct buffer x = {0};
        DEFER(buffer_deinit) struct buffer y = {0};
        NEED(value_key(query, a, &x) && value_key(query, b, &y));
        order = x.size != y.size || memcmp(buffer_text(&x), buffer_text(&y), x.size) != 0;
    }
    *equal = order == 0;
    return true;
}

static bool append_parts(struct query *query, struct value *value, struct buffer *out)
{
    struct value *sequence = value_as_sequence(query, value);
    struct value *parts =
        NEED(sequence ? value_collect(query, sequence) : value_members(query, value, MEMBERS_MAIN));
    buffer_putc(out, '{');
    vec_each (part, &parts->held)
        NEED(value_key(query, *part, out));
    buffer_putc(out, '}');
    return true;
}

bool value_key(struct query *query, struct value *value, struct buffer *out)
{
    if (value->class == &native_class && type_plain(native_of(value)->type)->kind == TYPE_ARRAY) {
        struct value *text = native_as_string(query, value, 0);
        value = text ? text : value;
    } else {
        value = NEED(load_flat(query, value));
    }
    if (value->class == &real_class && value->real == floor(value->real) &&
        fabs(value->real) < 1e18)
        value = value_signed(query, (int64_t)value->real);
    if (is_number(value) || value->class == &position_class) {
        bool is_position = value->class == &position_class;
        buffer_putc(out, is_position ? 'p' : is_integer(value) ? 'i' : 'r');
        buffer_append(out, &value->position, is_position ? sizeof value->position : 8);
    } else if (value->class->is_scalar) {
        value_summarise(query, value, &(struct value_format){0}, out);
    } else if (query_descend(query)) {
        append_parts(query, value, out);
        query->depth--;
    }
    return !query->error;
}
