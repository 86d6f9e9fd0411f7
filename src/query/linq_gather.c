// The sequence methods that must remember items: sets, groups, joins and orders.
#include "base/strings.h"
#include "query/linq.h"

enum set_method {
    DISTINCT,
    UNION,
    INTERSECT,
    EXCEPT,
};

static bool take_known(struct query *query, struct sink *sink, struct value *item)
{
    (void)query;
    size_t number;
    return pass_number_key(PASS_OF(sink), 1, item, true, &number);
}

static bool take_new(struct query *query, struct sink *sink, struct value *item)
{
    struct pass *pass = PASS_OF(sink);
    size_t known = pass->count, number;
    NEED(pass_number_key(pass, pass->variant != DISTINCT, item, true, &number));
    return number < known || sink_give(query, pass->next, item);
}

struct intersection {
    struct pass pass;
    bool *given; // for each of the other sequence's keys
};

static bool take_shared(struct query *query, struct sink *sink, struct value *item)
{
    struct intersection *both = CONTAINER_OF(sink, struct intersection, pass.sink);
    size_t number;
    NEED(pass_number_key(&both->pass, 1, item, false, &number));
    if (number == SIZE_MAX || both->given[number])
        return true;
    both->given[number] = true;
    return sink_give(query, both->pass.next, item);
}

static void run_set(struct pass *pass)
{
    struct value *source = pass->source;
    if (pass->variant != DISTINCT) {
        pass->source = pass->variant == UNION ? source : pass->arguments[0];
        if (!pass_run(pass, pass->variant == UNION ? take_new : take_known) || pass->next->stopped)
            return;
        pass->source = pass->variant == UNION ? pass->arguments[0] : source;
    }
    if (pass->variant != INTERSECT) {
        pass_run(pass, take_new);
        return;
    }
    SCOPED(free) bool *given = xcalloc(pass->count + 1, sizeof *given);
    struct intersection both = {*pass, given}; // it adds no keys, so a copy will do
    pass_run(&both.pass, take_shared);
}

static struct value *set(const struct invocation *call)
{
    return lazy_sequence(call, run_set, call->method->variant == DISTINCT ? 1 : 2);
}

// A group holds its key, then a list of its items.
static struct value *group_key(struct query *query, struct value *self, unsigned member)
{
    (void)query;
    (void)member;
    return self->held.items[0];
}

static void group_each(struct query *query, struct value *self, struct sink *sink)
{
    value_each(query, self->held.items[1], sink);
}

static void group_summarise(struct query *query, struct value *self, struct buffer *out)
{
    size_t count = self->held.items[1]->held.count;
    value_summarise(query, self->held.items[0], &(struct value_format){0}, out);
    buffer_printf(out, " (%zu item%s)", count, plural(count));
}

static const struct value_class group_class = {
    .name = "a group",
    .members = (const char *const[]){"Key", NULL},
    .get = group_key,
    .each = group_each,
    .summarise = group_summarise,
};

struct grouping {
    struct pass pass;
    size_t key_argument, comparer_argument;
    struct value *groups;
    size_t items;
};

static bool take_grouped(struct query *query, struct sink *sink, struct value *item)
{
    struct grouping *grouping = CONTAINER_OF(sink, struct grouping, pass.sink);
    struct value *groups = grouping->groups;
    struct value *key = NEED(pass_apply(&grouping->pass, grouping->key_argument, item));
    size_t number;
    NEED(pass_number_key(&grouping->pass, grouping->comparer_argument, key, true, &number));
    if (number == groups->held.count)
        value_hold(groups, value_hold(value_hold(value_new(query, &group_class, NULL, 0), key),
                                      value_list(query)));
    if (++grouping->items > MOST_ITEMS_KEPT) {
        query_mistake(query, "this would keep more than %d items in memory", MOST_ITEMS_KEPT);
        return query_remedy(query, "narrow the sequence first, or count with CountBy");
    }
    return value_hold(groups->held.items[number]->held.items[1], item);
}

static void run_group(struct pass *pass)
{
    struct grouping grouping = {*pass, 0, 1, value_list(pass->query), 0};
    if (pass_run(&grouping.pass, take_grouped))
        value_each(pass->query, grouping.groups, pass->next);
    pass_deinit(&grouping.pass);
}

static struct value *group_by(const struct invocation *call)
{
    return lazy_sequence(call, run_group, 3);
}

static bool take_counted(struct query *query, struct sink *sink, struct value *item)
{
    struct pass *pass = PASS_OF(sink);
    struct value *key = NEED(pass_apply(pass, 0, item));
    size_t number;
    NEED(pass_number_key(pass, 1, key, true, &number));
    if (number == pass->kept->held.count)
        value_hold(pass->kept,
                   record_add(record_add(value_record(query, &record_class), "Key", key), "Count",
                              value_signed(query, 0)));
    pass->kept->held.items[number]->held.items[1]->bits++;
    return true;
}

static void run_count_by(struct pass *pass)
{
    if (pass_run(pass, take_counted))
        value_each(pass->query, pass->kept, pass->next);
}

static struct value *count_by(const struct invocation *call)
{
    return lazy_sequence(call, run_count_by, 1);
}

enum {
    JOIN_INNER,
    JOIN_OUTER_KEY,
    JOIN_INNER_KEY,
    JOIN_RESULT,
    JOIN_COMPARER,
};

static bool take_joined(struct query *query, struct sink *sink, struct value *item)
{
    struct grouping *grouping = CONTAINER_OF(sink, struct grouping, pass.sink);
    struct pass *pass = &grouping->pass;
    size_t number;
    NEED(pass_number_key(pass, JOIN_COMPARER, NEED(pass_apply(pass, JOIN_OUTER_KEY, item)), false,
                         &number));
    if (number == SIZE_MAX)
        return true;
    vec_each (inner, &grouping->groups->held.items[number]->held.items[1]->held) {
        POOL_SCOPE(query);
        struct value *joined =
            value_call(query, pass->arguments[JOIN_RESULT], (struct value *[]){item, *inner}, 2);
        NEED(sink_give(query, pass->next, query_catch(query, joined)));
    }
    return true;
}

static void run_join(struct pass *pass)
{
    struct grouping grouping = {*pass, JOIN_INNER_KEY, JOIN_COMPARER, value_list(pass->query), 0};
    grouping.pass.source = pass->arguments[JOIN_INNER];
    if (pass_run(&grouping.pass, take_grouped)) {
        grouping.pass.source = pass->source;
        pass_run(&grouping.pass, take_joined);
    }
    pass_deinit(&grouping.pass);
}

static struct value *join(const struct invocation *call)
{
    return lazy_sequence(call, run_join, ~1U);
}

enum {
    DESCENDING = 1,
    THEN = 2,
};

struct ordering {
    struct query *query;
    VEC(struct invocation) levels; // the last one decides first
    struct value *keys;            // for each item, one for each level
};

static int compare_items(const void *a, const void *b, void *context)
{
    struct ordering *ordering = context;
    struct query *query = ordering->query;
    size_t x = *(const size_t *)a, y = *(const size_t *)b, levels = ordering->levels.count;
    for (size_t level = levels; level-- > 0 && query_goes_on(query);) {
        POOL_SCOPE(query);
        const struct invocation *call = &ordering->levels.items[level];
        struct value *pair[] = {ordering->keys->held.items[x * levels + level],
                                ordering->keys->held.items[y * levels + level]};
        int order = 0;
        if (call->count > 1) {
            struct value *verdict = value_call(query, call->arguments[1], pair, 2);
            if (verdict)
                value_compare(query, verdict, value_signed(query, 0), &order);
        } else {
            value_compare(query, pair[0], pair[1], &order);
        }
        if (order)
            return (order < 0) == (call->method->variant & DESCENDING) ? 1 : -1;
    }
    return COMPARE(x, y);
}

static bool give_in_order(struct ordering *ordering, struct value *source, struct sink *next)
{
    struct query *query = ordering->query;
    struct value *items = NEED(value_collect(query, source));
    size_t count = items->held.count;
    SCOPED(free) size_t *order = xcalloc(count + 1, sizeof *order);
    for (size_t i = 0; i < count; i++) {
        POOL_SCOPE(query);
        order[i] = i;
        vec_each (call, &ordering->levels) {
            struct value *key =
                NEED(value_call(query, call->arguments[0], &items->held.items[i], 1));
            value_hold(ordering->keys, call->count > 1 ? key : NEED(value_load(query, key)));
        }
    }
    qsort_r(order, count, sizeof *order, compare_items, ordering);
    for (size_t i = 0; i < count; i++) {
        POOL_SCOPE(query);
        NEED(sink_give(query, next, items->held.items[order[i]]));
    }
    return true;
}

static void run_order(struct pass *pass)
{
    struct ordering ordering = {pass->query, .keys = pass->kept};
    struct method method = {.variant = pass->variant};
    struct invocation call = {pass->query, &method, pass->source, pass->arguments,
                              pass->argument_count};
    do
        vec_push(&ordering.levels, call);
    while (call.method->variant & THEN && lazy_sequence_call(call.self, run_order, &call));
    give_in_order(&ordering, call.self, pass->next);
    vec_deinit(&ordering.levels);
}

static struct value *order_by(const struct invocation *call)
{
    struct invocation earlier = *call;
    if (call->method->variant & THEN && !lazy_sequence_call(call->self, run_order, &earlier))
        return query_mistake(call->query, "%s must follow OrderBy", call->method->name);
    return lazy_sequence(call, run_order, 3);
}

static void run_reverse(struct pass *pass)
{
    struct value *items = value_collect(pass->query, pass->source);
    for (size_t i = items ? items->held.count : 0; i-- > 0;) {
        POOL_SCOPE(pass->query);
        if (!sink_give(pass->query, pass->next, items->held.items[i]))
            break;
    }
}

static struct value *reverse(const struct invocation *call)
{
    return lazy_sequence(call, run_reverse, 0);
}

static struct value *to_array(const struct invocation *call)
{
    return value_collect(call->query, call->self);
}

const struct method sequence_gatherers[] = {
    {"Distinct", "[(a, b) => equal]", 0, 1, set, DISTINCT},
    {"Union", "other [, (a, b) => equal]", 1, 2, set, UNION},
    {"Intersect", "other [, (a, b) => equal]", 1, 2, set, INTERSECT},
    {"Except", "other [, (a, b) => equal]", 1, 2, set, EXCEPT},
    {"GroupBy", "x => key [, (a, b) => equal]", 1, 2, group_by, 0},
    {"CountBy", "x => key", 1, 1, count_by, 0},
    {"Join", "inner, x => key, y => key, (x, y) => result [, (a, b) => equal]", 4, 5, join, 0},
    {"OrderBy", "x => key [, (a, b) => order]", 1, 2, order_by, 0},
    {"OrderByDescending", "x => key [, (a, b) => order]", 1, 2, order_by, DESCENDING},
    {"ThenBy", "x => key [, (a, b) => order]", 1, 2, order_by, THEN},
    {"ThenByDescending", "x => key [, (a, b) => order]", 1, 2, order_by, THEN | DESCENDING},
    {"Reverse", "", 0, 0, reverse, 0},
    {"ToArray", "", 0, 0, to_array, 0},
    {0},
};
