// Binary operators. Whole numbers have 64 bits, whatever their type in the program.
#include <math.h>
#include <string.h>

#include "query/native.h"

static bool is_comparison(const char *sign)
{
    return sign[1] == '=' || ((*sign == '<' || *sign == '>') && !sign[1]);
}

static struct value *compare(struct query *query, const char *sign, struct value *a,
                             struct value *b)
{
    if (*sign == '=' || *sign == '!') {
        bool equal;
        NEED(value_equal(query, a, b, &equal));
        return value_truth(query, equal == (*sign == '='));
    }
    if (a->class == &null_class || b->class == &null_class)
        return value_truth(query, false);
    int order;
    NEED(value_compare(query, a, b, &order));
    return value_truth(query, order ? (order < 0) == (*sign == '<') : sign[1] == '=');
}

static struct value *operate_on_integers(struct query *query, char sign, const struct value *a,
                                         const struct value *b)
{
    bool is_shift = sign == '<' || sign == '>';
    bool is_signed = (a->is_signed || a->size < 8) && (is_shift || b->is_signed || b->size < 8);
    uint64_t x = a->bits, y = b->bits, result;
    enum integer_style style = MAX(a->style, b->style);
    if (style == INTEGER_ADDRESS && sign != '+' && sign != '-' && sign != '&' && sign != '|')
        style = INTEGER_HEX;
    switch (sign) {
    case '+':
        result = x + y;
        break;
    case '-':
        result = x - y;
        if (b->style == INTEGER_ADDRESS) { // a distance
            style = INTEGER_DECIMAL;
            is_signed = true;
        }
        break;
    case '*':
        result = x * y;
        break;
    case '&':
        result = x & y;
        break;
    case '|':
        result = x | y;
        break;
    case '^':
        result = x ^ y;
        break;
    case '<':
        result = y < 64 ? x << y : 0;
        break;
    case '>':
        result = is_signed ? (uint64_t)((int64_t)x >> MIN(y, 63)) : y < 64 ? x >> y : 0;
        break;
    default:
        if (!y)
            return query_fault(query, "division by zero");
        result = !is_signed ? x / y : y == UINT64_MAX ? -x : (uint64_t)((int64_t)x / (int64_t)y);
        if (sign == '%')
            result = x - result * y;
    }
    struct value *value = value_unsigned(query, result, style);
    value->is_signed = is_signed;
    return value;
}

static bool to_real(const struct value *value, double *out)
{
    *out = value->class == &real_class ? value->real
           : value->is_signed          ? (double)(int64_t)value->bits
                                       : (double)value->bits;
    return value->class == &real_class || value->class == &integer_class ||
           value->class == &truth_class;
}

static struct value *operate_on_pointer(struct query *query, const char *sign, struct value *a,
                                        struct value *b)
{
    const struct type *item = native_pointee(a), *other = native_pointee(b);
    uint64_t x, y;
    NEED(value_to_bits(query, a, &x) && value_to_bits(query, b, &y));
    if (*sign == '+' && !item)
        return operate_on_pointer(query, sign, b, a);
    uint64_t size = item ? MAX(type_plain(item)->size, 1) : 1;
    if (item && other && *sign == '-')
        return value_signed(query, (int64_t)(x - y) / (int64_t)MIN(size, INT64_MAX));
    if (item && !other && (*sign == '+' || *sign == '-'))
        return native_number(query, type_pointer_to(item),
                             *sign == '+' ? x + y * size : x - y * size, native_of(a)->moment);
    return value_operate(query, sign, item ? value_address(query, x) : a,
                         other ? value_address(query, y) : b);
}

static struct value *concatenate(struct query *query, struct value *a, struct value *b)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    struct value *parts[] = {a, b};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct value *string = native_as_string(query, parts[i], 0);
        value_summarise(query, string ? string : parts[i], &(struct value_format){.bare = true},
                        &text);
    }
    return query->error ? NULL : value_string(query, buffer_text(&text));
}

struct value *value_operate(struct query *query, const char *operator_, struct value *a,
                            struct value *b)
{
    if (is_comparison(operator_))
        return compare(query, operator_, a, b);
    char sign = *operator_;
    if (sign == '+' && (a->class == &string_class || b->class == &string_class))
        return concatenate(query, a, b);
    a = NEED(value_load(query, a));
    b = NEED(value_load(query, b));
    if (a->class == &null_class || b->class == &null_class)
        return value_null(query);
    if (sign == '+' && a->class == &string_class)
        return concatenate(query, a, b);
    if (native_pointee(a) || native_pointee(b))
        return operate_on_pointer(query, operator_, a, b);
    double x, y;
    bool are_numbers = to_real(a, &x) && to_real(b, &y);
    if (are_numbers && a->class != &real_class && b->class != &real_class)
        return operate_on_integers(query, sign, a, b);
    if (!are_numbers || !strchr("+-*/%", sign))
        return query_mistake(query, "%s does not work on %s and %s", operator_, value_kind(a),
                             value_kind(b));
    return value_real(query, sign == '+'   ? x + y
                             : sign == '-' ? x - y
                             : sign == '*' ? x * y
                             : sign == '/' ? x / y
                                           : fmod(x, y));
}
