// Making, holding and releasing values, and the classes that need no target.
#include "query/value.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

struct value *value_new(struct query *query, const struct value_class *class, const void *data,
                        size_t size)
{
    struct value *value = xmalloc(sizeof *value + size);
    *value = (struct value){.class = class};
    if (data)
        memcpy(value->data, data, size);
    else
        memset(value->data, 0, size);
    return value_adopt(query, value);
}

struct value *value_adopt(struct query *query, struct value *value)
{
    value->references++;
    vec_push(&query->pool, value);
    return value;
}

// Without recursion, because values can nest to any depth.
void value_release(struct value *value)
{
    DEFER(vec_deinit) VEC(struct value *) dying = {0};
    if (!value || --value->references)
        return;
    for (; value; value = dying.count ? dying.items[--dying.count] : NULL) {
        if (value->class->deinit)
            value->class->deinit(value);
        vec_each (held, &value->held)
            if (!--(*held)->references)
                vec_push(&dying, *held);
        free(value->held.items);
        free(value);
    }
}

void pool_drain(struct pool_mark *mark)
{
    while (mark->query->pool.count > mark->count)
        value_release(mark->query->pool.items[--mark->query->pool.count]);
}

struct value *value_hold(struct value *holder, struct value *value)
{
    if (!holder->held.capacity) { // most hold one or two, and there can be millions
        holder->held.capacity = 2;
        holder->held.items = xmalloc(2 * sizeof *holder->held.items);
    }
    value->references++;
    vec_push(&holder->held, value);
    return holder;
}

void value_replace(struct value *holder, size_t index, struct value *value)
{
    value->references++;
    value_release(holder->held.items[index]);
    holder->held.items[index] = value;
}

struct value *value_null(struct query *query)
{
    return value_new(query, &null_class, NULL, 0);
}

struct value *value_truth(struct query *query, bool truth)
{
    struct value *value = value_signed(query, truth);
    value->class = &truth_class;
    return value;
}

struct value *value_signed(struct query *query, int64_t number)
{
    struct value *value = value_unsigned(query, (uint64_t)number, INTEGER_DECIMAL);
    value->is_signed = true;
    return value;
}

struct value *value_unsigned(struct query *query, uint64_t number, enum integer_style style)
{
    struct value *value = value_new(query, &integer_class, NULL, 0);
    value->bits = number;
    value->size = sizeof number;
    value->style = style;
    return value;
}

struct value *value_address(struct query *query, uint64_t address)
{
    return value_unsigned(query, address, INTEGER_ADDRESS);
}

struct value *value_real(struct query *query, double number)
{
    struct value *value = value_new(query, &real_class, NULL, 0);
    value->real = number;
    return value;
}

struct value *value_string(struct query *query, const char *text)
{
    return text ? value_new(query, &string_class, text, strlen(text) + 1) : value_null(query);
}

struct value *value_position(struct query *query, struct position position)
{
    struct value *value = value_new(query, &position_class, NULL, 0);
    value->position = position;
    return value;
}

struct value *value_list(struct query *query)
{
    return value_new(query, &list_class, NULL, 0);
}

bool list_add(struct query *query, struct value *list, struct value *item)
{
    if (list->held.count < MOST_ITEMS_KEPT)
        return value_hold(list, item);
    query_mistake(query, "this would keep more than %d items in memory", MOST_ITEMS_KEPT);
    return query_remedy(query, "narrow the sequence first, with Where or Take");
}

struct value *value_record(struct query *query, const struct value_class *class)
{
    return value_new(query, class, NULL, sizeof(string_vec));
}

struct value *record_add(struct value *record, const char *name, struct value *value)
{
    vec_push(VALUE_DATA(string_vec, record), name);
    return value_hold(record, value);
}

const char *record_name(const struct value *record, size_t index)
{
    return VALUE_DATA(const string_vec, record)->items[index];
}

size_t record_find(const struct value *record, const char *name)
{
    size_t index = record->held.count;
    while (index-- > 0)
        if (string_equal(record_name(record, index), name))
            break;
    return index;
}

static void record_deinit(struct value *self)
{
    vec_deinit(self->data);
}

bool sink_give(struct query *query, struct sink *sink, struct value *item)
{
    sink->stopped = sink->stopped || !item || !query_goes_on(query) ||
                    !sink->take(query, sink, item) || query->error;
    return !sink->stopped;
}

static void list_each(struct query *query, struct value *self, struct sink *sink)
{
    for (size_t i = 0; i < self->held.count; i++) {
        POOL_SCOPE(query);
        if (!sink_give(query, sink, self->held.items[i]))
            break;
    }
}

static struct value *list_index(struct query *query, struct value *self, struct value *key)
{
    bool is_there = key->class == &integer_class && key->bits < self->held.count;
    return is_there ? self->held.items[key->bits] : value_null(query);
}

static struct value *position_get(struct query *query, struct value *self, unsigned member)
{
    return value_unsigned(query, member ? self->position.steps : self->position.sequence,
                          INTEGER_HEX);
}

static void position_summarise(struct query *query, struct value *self, struct buffer *out)
{
    (void)query;
    buffer_printf(out, "%" PRIX64 ":%" PRIX64, self->position.sequence, self->position.steps);
}

const struct value_class null_class = {.name = "null", .is_scalar = true};
const struct value_class truth_class = {.name = "a truth value", .is_scalar = true};
const struct value_class integer_class = {.name = "a number", .is_scalar = true};
const struct value_class real_class = {.name = "a fraction", .is_scalar = true};
const struct value_class string_class = {.name = "a string", .is_scalar = true};
const struct value_class error_class = {.name = "an error", .is_scalar = true};
const struct value_class list_class = {
    .name = "a sequence", .each = list_each, .index = list_index};
const struct value_class record_class = {.name = "an object", .deinit = record_deinit};
const struct value_class named_list_class = {
    .name = "a sequence", .each = list_each, .index = list_index, .deinit = record_deinit};
const struct value_class position_class = {
    .name = "a position",
    .members = (const char *const[]){"Sequence", "Steps", NULL},
    .get = position_get,
    .summarise = position_summarise,
    .is_scalar = true,
};

struct value *query_catch(struct query *query, struct value *value)
{
    if (value || !query->error || query->error->number != EFAULT)
        return value;
    SCOPED(error_free) struct error *err = query_take_error(query);
    value = value_string(query, err->message);
    value->class = &error_class;
    return value;
}
