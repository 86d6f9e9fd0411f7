// Lazy sequences, and the methods that need only one item at a time.
#include "query/linq.h"

#include <string.h>

struct pass pass_begin(const struct invocation *call)
{
    return (struct pass){
        .query = call->query,
        .variant = call->method->variant,
        .source = call->self,
        .arguments = call->arguments,
        .argument_count = call->count,
        .kept = value_list(call->query),
    };
}

void pass_deinit(struct pass *pass)
{
    string_map_deinit(&pass->keys);
}

bool pass_run(struct pass *pass, bool (*take)(struct query *, struct sink *, struct value *))
{
    pass->sink = (struct sink){.take = take};
    return value_each(pass->query, pass->source, &pass->sink);
}

struct value *pass_apply(struct pass *pass, size_t index, struct value *item)
{
    return index < pass->argument_count ? value_call(pass->query, pass->arguments[index], &item, 1)
                                        : item;
}

bool pass_test(struct pass *pass, size_t index, struct value *item, bool *out)
{
    *out = true;
    return index >= pass->argument_count ||
           value_to_truth(pass->query, NEED(pass_apply(pass, index, item)), out);
}

bool pass_equal(struct pass *pass, size_t index, struct value *a, struct value *b, bool *out)
{
    struct query *query = pass->query;
    if (index >= pass->argument_count)
        return value_equal(query, a, b, out);
    POOL_SCOPE(query);
    return value_to_truth(
        query, NEED(value_call(query, pass->arguments[index], (struct value *[]){a, b}, 2)), out);
}

bool pass_number_key(struct pass *pass, size_t index, struct value *key, bool adds, size_t *out)
{
    if (index < pass->argument_count) {
        bool equal = false;
        for (*out = 0; *out < pass->kept->held.count; ++*out) {
            NEED(pass_equal(pass, index, pass->kept->held.items[*out], key, &equal));
            if (equal)
                return true;
        }
        *out = adds ? pass->count++ : SIZE_MAX;
        return !adds || list_add(pass->query, pass->kept, key);
    }
    DEFER(buffer_deinit) struct buffer bytes = {0};
    NEED(value_key(pass->query, key, &bytes));
    union map_value *slot = adds ? string_map_slot(&pass->keys, buffer_text(&bytes), bytes.size)
                                 : string_map_find(&pass->keys, buffer_text(&bytes), bytes.size);
    if (slot && !slot->number)
        slot->number = ++pass->count;
    *out = slot ? slot->number - 1 : SIZE_MAX;
    return pass->count <= MOST_ITEMS_KEPT ||
           query_mistake(pass->query, "there are more than %d distinct keys", MOST_ITEMS_KEPT);
}

// A value of this class holds the source, then the arguments.
struct lazy {
    const struct method *method;
    void (*run)(struct pass *pass);
};

static struct invocation remembered_call(struct query *query, struct value *self)
{
    return (struct invocation){query, VALUE_DATA(struct lazy, self)->method, self->held.items[0],
                               self->held.items + 1, self->held.count - 1};
}

static void lazy_each(struct query *query, struct value *self, struct sink *sink)
{
    POOL_SCOPE(query);
    struct invocation call = remembered_call(query, self);
    DEFER(pass_deinit) struct pass pass = pass_begin(&call);
    pass.next = sink;
    VALUE_DATA(struct lazy, self)->run(&pass);
}

static const struct value_class lazy_class = {.name = "a sequence", .each = lazy_each};

bool check_lambdas(const struct invocation *call, unsigned lambdas)
{
    for (size_t i = 0; i < call->count; i++) {
        if (lambdas >> i & 1 && call->arguments[i]->class != &lambda_class) {
            query_mistake(call->query, "%s needs a lambda, not %s", call->method->name,
                          value_kind(call->arguments[i]));
            return query_remedy(call->query, "write %s(%s)", call->method->name,
                                call->method->parameters);
        }
    }
    return true;
}

struct value *lazy_sequence(const struct invocation *call, void (*run)(struct pass *pass),
                            unsigned lambdas)
{
    NEED(check_lambdas(call, lambdas));
    struct lazy lazy = {call->method, run};
    struct value *self = value_new(call->query, &lazy_class, &lazy, sizeof lazy);
    value_hold(self, call->self);
    for (size_t i = 0; i < call->count; i++)
        value_hold(self, call->arguments[i]);
    return self;
}

bool lazy_sequence_call(struct value *sequence, void (*run)(struct pass *pass),
                        struct invocation *out)
{
    if (sequence->class != &lazy_class || VALUE_DATA(struct lazy, sequence)->run != run)
        return false;
    *out = remembered_call(out->query, sequence);
    return true;
}

enum filter {
    WHERE,
    SELECT,
    SELECT_MANY,
    SKIP_WHILE,
    TAKE_WHILE,
    FLATTEN,
    SKIP,
    TAKE,
};

static bool flatten(struct query *query, struct pass *pass, struct value *item)
{
    struct value *children = item;
    if (pass->argument_count) {
        NEED(sink_give(query, pass->next, item));
        children = query_catch(query, pass_apply(pass, 0, item));
    }
    if (!children || !value_as_sequence(query, children))
        return pass->argument_count ? !query->error : sink_give(query, pass->next, item);
    return value_each(query, children, &pass->sink) && !pass->next->stopped;
}

static bool take_filtered(struct query *query, struct sink *sink, struct value *item)
{
    struct pass *pass = PASS_OF(sink);
    bool passes = false;
    switch (pass->variant) {
    case SELECT:
        return sink_give(query, pass->next, query_catch(query, pass_apply(pass, 0, item)));
    case SELECT_MANY:
        return value_each(query, NEED(pass_apply(pass, 0, item)), pass->next) &&
               !pass->next->stopped;
    case FLATTEN:
        return flatten(query, pass, item);
    case SKIP_WHILE:
        NEED(pass->flag || pass_test(pass, 0, item, &passes));
        pass->flag = !passes;
        return passes || sink_give(query, pass->next, item);
    case SKIP:
        if (!pass->count)
            return sink_give(query, pass->next, item);
        pass->count--;
        return true;
    case TAKE:
        return sink_give(query, pass->next, item) && --pass->count;
    default:
        NEED(pass_test(pass, 0, item, &passes));
        return passes ? sink_give(query, pass->next, item) : pass->variant == WHERE;
    }
}

static void run_filter(struct pass *pass)
{
    if (pass->variant >= SKIP)
        pass->count = pass->arguments[0]->bits;
    if (pass->variant != TAKE || pass->count)
        pass_run(pass, take_filtered);
}

static struct value *filter(const struct invocation *call)
{
    return lazy_sequence(call, run_filter, 1);
}

static struct value *slice(const struct invocation *call)
{
    uint64_t count;
    NEED(value_to_bits(call->query, call->arguments[0], &count));
    struct value *number = value_signed(call->query, MAX((int64_t)count, 0));
    struct invocation fixed = *call;
    fixed.arguments = &number;
    return lazy_sequence(&fixed, run_filter, 0);
}

static void run_concat(struct pass *pass)
{
    if (value_each(pass->query, pass->source, pass->next) && !pass->next->stopped)
        value_each(pass->query, pass->arguments[0], pass->next);
}

static struct value *concat(const struct invocation *call)
{
    return lazy_sequence(call, run_concat, 0);
}

const struct method sequence_filters[] = {
    {"Where", "x => condition", 1, 1, filter, WHERE},
    {"Select", "x => value", 1, 1, filter, SELECT},
    {"SelectMany", "x => sequence", 1, 1, filter, SELECT_MANY},
    {"Flatten", "[x => children]", 0, 1, filter, FLATTEN},
    {"SkipWhile", "x => condition", 1, 1, filter, SKIP_WHILE},
    {"TakeWhile", "x => condition", 1, 1, filter, TAKE_WHILE},
    {"Skip", "count", 1, 1, slice, SKIP},
    {"Take", "count", 1, 1, slice, TAKE},
    {"Concat", "other", 1, 1, concat, 0},
    {0},
};
