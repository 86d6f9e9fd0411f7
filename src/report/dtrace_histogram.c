// The bar charts of quantize() and lquantize().
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "report/dtrace.h"

enum {
    BAR = 40
};

struct chart {
    size_t first, last; // buckets
    long double total;
    bool has_positive, has_negative; // a weight may be negative
};

static int64_t weight(const struct d_row *row, size_t bucket)
{
    return row ? row->cells[bucket].value : 0;
}

// From one empty bucket before the data to one after.
static struct chart survey(const struct d_aggregation *aggregation, const struct d_row *row)
{
    struct chart chart = {0};
    size_t count = d_bucket_count(aggregation);
    for (size_t i = 0; i < count; i++) {
        if (!weight(row, i))
            continue;
        if (!chart.has_positive && !chart.has_negative)
            chart.first = i ? i - 1 : 0;
        chart.last = MIN(i + 1, count - 1);
        chart.total += fabsl((long double)weight(row, i));
        *(weight(row, i) > 0 ? &chart.has_positive : &chart.has_negative) = true;
    }
    if (!chart.has_positive && !chart.has_negative) {
        chart.first = aggregation->function == D_QUANTIZE ? D_ZERO_BUCKET - 1 : 0;
        chart.last = chart.first + 2;
    }
    return chart;
}

// Bars grow to the right of the axis, and negative ones to its left.
static void print_bar(struct text *text, const struct chart *chart, int64_t value)
{
    int reach = chart->has_positive && chart->has_negative ? BAR / 2 : BAR;
    int axis = chart->has_negative ? reach : 0;
    int length = value ? (int)(fabsl((long double)value) * reach / chart->total + 0.5L) : 0;
    char bar[BAR + 2] = "";
    memset(bar, ' ', BAR + 1);
    bar[axis] = '|';
    memset(bar + (value < 0 ? axis - length : axis + 1), '@', length);
    text_print(text, "%s", bar);
}

void dtrace_print_histogram(struct text *text, const struct d_totals *totals,
                            const struct d_row *row)
{
    const struct d_aggregation *aggregation = totals->aggregation;
    struct chart chart = survey(aggregation, row);
    text_print(text, "\n%16s %41s %-9s\n", "value", "------------- Distribution -------------",
               "count");
    for (size_t i = chart.first; i <= chart.last; i++) {
        bool is_below = aggregation->function == D_LQUANTIZE && i == 0;
        bool is_above =
            aggregation->function == D_LQUANTIZE && i == d_bucket_count(aggregation) - 1;
        char label[32];
        snprintf(label, sizeof label, "%s%" PRId64,
                 is_below   ? "< "
                 : is_above ? ">= "
                            : "",
                 d_bucket_floor(aggregation, i + is_below));
        text_print(text, "%16s ", label);
        print_bar(text, &chart, weight(row, i));
        text_print(text, " %-9" PRId64 "\n", d_row_value(totals, row, i));
    }
}
