// The sequence methods that give one value.
#include <inttypes.h>

#include "query/linq.h"

enum {
    PICK_FIRST = 0,
    PICK_LAST = 1,
    PICK_SINGLE = 2,
    PICK_WHICH = 3,
    SKIPS_ERRORS = 4,
    OR_NULL = 8,
    WANTS_ALL = 16,
};

static void keep(struct pass *pass, struct value *value)
{
    if (pass->kept->held.count)
        value_replace(pass->kept, 0, value);
    else
        value_hold(pass->kept, value);
}

// With SKIPS_ERRORS, an item that is an error or causes one counts as `fallback`.
static bool test(struct pass *pass, struct value *item, bool fallback, bool *out)
{
    if (!(pass->variant & SKIPS_ERRORS))
        return pass_test(pass, 0, item, out);
    if (value_load(pass->query, item) && pass_test(pass, 0, item, out))
        return true;
    *out = fallback;
    return query_catch(pass->query, NULL);
}

static bool take_picked(struct query *query, struct sink *sink, struct value *item)
{
    struct pass *pass = PASS_OF(sink);
    bool passes;
    NEED(test(pass, item, false, &passes));
    if (!passes)
        return true;
    if (pass->count++ && (pass->variant & PICK_WHICH) == PICK_SINGLE)
        return query_fault(query, "more than one item matches");
    keep(pass, item);
    return (pass->variant & PICK_WHICH) != PICK_FIRST;
}

static struct value *kept_or_fault(struct pass *pass, bool has_condition)
{
    if (pass->kept->held.count)
        return pass->kept->held.items[0];
    return query_fault(pass->query, has_condition ? "no item matches" : "the sequence is empty");
}

static struct value *pick(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    NEED(check_lambdas(call, 1) && pass_run(&pass, take_picked));
    if (!pass.count && pass.variant & OR_NULL)
        return value_null(call->query);
    return kept_or_fault(&pass, call->count);
}

static bool take_numbered(struct query *query, struct sink *sink, struct value *item)
{
    (void)query;
    struct pass *pass = PASS_OF(sink);
    if (pass->count-- == 0)
        keep(pass, item);
    return !pass->kept->held.count;
}

static struct value *element_at(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    uint64_t index;
    NEED(value_to_bits(call->query, call->arguments[0], &index));
    pass.count = index;
    NEED(pass_run(&pass, take_numbered));
    if (pass.kept->held.count)
        return pass.kept->held.items[0];
    return query_fault(call->query, "there is no item %" PRId64 ": the sequence has %" PRIu64,
                       (int64_t)index, index - pass.count);
}

static bool take_counted(struct query *query, struct sink *sink, struct value *item)
{
    (void)query;
    bool passes;
    NEED(pass_test(PASS_OF(sink), 0, item, &passes));
    PASS_OF(sink)->count += passes;
    return true;
}

static struct value *count(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    NEED(check_lambdas(call, 1) && pass_run(&pass, take_counted));
    return value_signed(call->query, (int64_t)pass.count);
}

// `flag` is set by the item that settles the answer.
static bool take_judged(struct query *query, struct sink *sink, struct value *item)
{
    (void)query;
    struct pass *pass = PASS_OF(sink);
    bool passes, wants_all = pass->variant & WANTS_ALL;
    NEED(test(pass, item, wants_all, &passes));
    pass->flag = passes != wants_all;
    return !pass->flag;
}

static struct value *judge(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    NEED(check_lambdas(call, 1) && pass_run(&pass, take_judged));
    return value_truth(call->query, pass.flag != !!(pass.variant & WANTS_ALL));
}

static bool take_sought(struct query *query, struct sink *sink, struct value *item)
{
    (void)query;
    struct pass *pass = PASS_OF(sink);
    return pass_equal(pass, 1, item, pass->arguments[0], &pass->flag) && !pass->flag;
}

static struct value *contains(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    NEED(check_lambdas(call, 2) && pass_run(&pass, take_sought));
    return value_truth(call->query, pass.flag);
}

static bool take_paired(struct query *query, struct sink *sink, struct value *item)
{
    (void)query;
    struct pass *pass = PASS_OF(sink);
    pass->flag = pass->count < pass->kept->held.count;
    return pass->flag &&
           pass_equal(pass, 1, item, pass->kept->held.items[pass->count++], &pass->flag) &&
           pass->flag;
}

static struct value *sequence_equal(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    pass.kept = NEED(value_collect(call->query, call->arguments[0]));
    pass.flag = true;
    NEED(check_lambdas(call, 2) && pass_run(&pass, take_paired));
    return value_truth(call->query, pass.flag && pass.count == pass.kept->held.count);
}

enum fold {
    SUM,
    AVERAGE,
    LEAST,
    GREATEST,
};

static bool take_folded(struct query *query, struct sink *sink, struct value *item)
{
    struct pass *pass = PASS_OF(sink);
    struct value *value = NEED(value_load(query, NEED(pass_apply(pass, 0, item))));
    if (value->class == &null_class)
        return true;
    int order;
    if (pass->variant <= AVERAGE) {
        if (value->class == &string_class)
            return query_mistake(query, "expected a number, not a string");
        value = NEED(value_operate(query, "+", pass->kept->held.items[0], value));
    } else if (pass->count) {
        NEED(value_compare(query, value, pass->kept->held.items[0], &order));
        if (pass->variant == LEAST ? order >= 0 : order <= 0)
            return true;
    }
    pass->count++;
    keep(pass, value);
    return true;
}

static struct value *fold(const struct invocation *call)
{
    struct query *query = call->query;
    struct pass pass = pass_begin(call);
    if (pass.variant <= AVERAGE)
        keep(&pass, pass.variant == SUM ? value_signed(query, 0) : value_real(query, 0));
    NEED(check_lambdas(call, 1) && pass_run(&pass, take_folded));
    if (pass.variant == AVERAGE && !pass.count)
        return query_fault(query, "the sequence is empty");
    struct value *result = NEED(kept_or_fault(&pass, false));
    if (pass.variant == SUM && result->class == &integer_class)
        result->style = INTEGER_DECIMAL;
    return pass.variant == AVERAGE ? value_real(query, result->real / (double)pass.count) : result;
}

static bool take_aggregated(struct query *query, struct sink *sink, struct value *item)
{
    struct pass *pass = PASS_OF(sink);
    if (pass->kept->held.count)
        item = NEED(value_call(query, pass->arguments[pass->argument_count - 1],
                               (struct value *[]){pass->kept->held.items[0], item}, 2));
    keep(pass, item);
    return true;
}

static struct value *aggregate(const struct invocation *call)
{
    struct pass pass = pass_begin(call);
    if (call->count > 1)
        keep(&pass, call->arguments[0]);
    NEED(check_lambdas(call, (unsigned)call->count) && pass_run(&pass, take_aggregated));
    return kept_or_fault(&pass, false);
}

const struct method sequence_reducers[] = {
    {"Count", "[x => condition]", 0, 1, count, 0},
    {"Sum", "[x => number]", 0, 1, fold, SUM},
    {"Average", "[x => number]", 0, 1, fold, AVERAGE},
    {"Min", "[x => value]", 0, 1, fold, LEAST},
    {"Max", "[x => value]", 0, 1, fold, GREATEST},
    {"Aggregate", "[start, ] (total, x) => total", 1, 2, aggregate, 0},
    {"Any", "[x => condition]", 0, 1, judge, 0},
    {"All", "x => condition", 1, 1, judge, WANTS_ALL},
    {"AllNonError", "x => condition", 1, 1, judge, WANTS_ALL | SKIPS_ERRORS},
    {"Contains", "value [, (a, b) => equal]", 1, 2, contains, 0},
    {"SequenceEqual", "other [, (a, b) => equal]", 1, 2, sequence_equal, 0},
    {"First", "[x => condition]", 0, 1, pick, PICK_FIRST},
    {"Last", "[x => condition]", 0, 1, pick, PICK_LAST},
    {"Single", "[x => condition]", 0, 1, pick, PICK_SINGLE},
    {"FirstNonError", "[x => condition]", 0, 1, pick, PICK_FIRST | SKIPS_ERRORS},
    {"LastNonError", "[x => condition]", 0, 1, pick, PICK_LAST | SKIPS_ERRORS},
    {"FirstOrDefault", "[x => condition]", 0, 1, pick, PICK_FIRST | OR_NULL},
    {"LastOrDefault", "[x => condition]", 0, 1, pick, PICK_LAST | OR_NULL},
    {"ElementAt", "index", 1, 1, element_at, 0},
    {0},
};
