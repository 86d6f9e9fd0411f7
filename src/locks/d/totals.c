#include "locks/d/totals.h"

#include <string.h>

#include "locks/d/names.h"

size_t d_bucket_count(const struct d_aggregation *aggregation)
{
    return aggregation->function == D_QUANTIZE    ? D_POWER_BUCKETS
           : aggregation->function == D_LQUANTIZE ? (size_t)aggregation->levels + 2
                                                  : 1;
}

int64_t d_bucket_floor(const struct d_aggregation *aggregation, size_t bucket)
{
    if (aggregation->function == D_LQUANTIZE)
        return bucket ? aggregation->base + ((int64_t)bucket - 1) * aggregation->step
                      : aggregation->base - 1;
    if (bucket == D_ZERO_BUCKET)
        return 0;
    return bucket > D_ZERO_BUCKET ? INT64_C(1) << (bucket - D_ZERO_BUCKET - 1)
                                  : -(INT64_C(1) << (D_ZERO_BUCKET - 1 - bucket));
}

void d_totals_deinit(struct d_totals *totals)
{
    map_each (entry, &totals->rows)
        for (struct d_row *row = entry->value.pointer, *next; row; row = next) {
            next = row->next;
            free(row);
        }
    map_deinit(&totals->rows);
}

static struct d_row *find_row(struct d_totals *totals, const uint8_t *tuple)
{
    size_t size = d_tuple_size(&totals->aggregation->keys);
    size_t buckets = d_bucket_count(totals->aggregation);
    union map_value *slot = map_slot(&totals->rows, hash_bytes(tuple, size));
    struct d_row *row = slot->pointer;
    while (row && memcmp(row->tuple, tuple, size))
        row = row->next;
    if (row)
        return row;
    row = xcalloc(1, sizeof *row + buckets * sizeof *row->cells + size);
    row->tuple = memcpy(row->cells + buckets, tuple, size);
    row->next = slot->pointer;
    return slot->pointer = row;
}

// Makes keys that print alike equal: func(caller) is one row for each function.
static void canonicalise(const struct d_totals *totals, uint8_t *tuple)
{
    const struct d_tuple *keys = &totals->aggregation->keys;
    for (size_t i = 0; i < keys->count; tuple += d_slot_size(keys->types[i++]))
        d_names_canonicalise(totals->program->names, keys->types[i], tuple);
}

void d_totals_add(struct d_totals *totals, const struct d_cell_key *key, struct d_cell cell)
{
    enum d_function function = totals->aggregation->function;
    size_t size = d_tuple_size(&totals->aggregation->keys);
    SCOPED(free) uint8_t *tuple = memcpy(xmalloc(size + 1), key + 1, size);
    canonicalise(totals, tuple);
    ASSERT(key->bucket < d_bucket_count(totals->aggregation));
    struct d_cell *total = &find_row(totals, tuple)->cells[key->bucket];
    if (function != D_MIN && function != D_MAX)
        total->value = (int64_t)((uint64_t)total->value + (uint64_t)cell.value);
    else if (!total->count ||
             (function == D_MIN ? cell.value < total->value : cell.value > total->value))
        total->value = cell.value;
    total->count += cell.count;
}

void d_totals_clear(struct d_totals *totals)
{
    map_each (entry, &totals->rows)
        for (struct d_row *row = entry->value.pointer; row; row = row->next)
            memset(row->cells, 0, d_bucket_count(totals->aggregation) * sizeof *row->cells);
}

static int64_t cell_value(const struct d_aggregation *aggregation, struct d_cell cell)
{
    return aggregation->function == D_AVG && cell.count ? cell.value / cell.count : cell.value;
}

int64_t d_row_value(const struct d_totals *totals, const struct d_row *row, size_t bucket)
{
    return row ? cell_value(totals->aggregation, row->cells[bucket]) / totals->divisor : 0;
}

// A histogram ranks by the sum of its values.
static long double rank(const struct d_aggregation *aggregation, const struct d_row *row)
{
    if (!row || aggregation->function < D_QUANTIZE)
        return row ? cell_value(aggregation, row->cells[0]) : 0;
    long double sum = 0;
    for (size_t i = 0; i < d_bucket_count(aggregation); i++)
        if (row->cells[i].value)
            sum += (long double)row->cells[i].value * d_bucket_floor(aggregation, i);
    return sum;
}

static const uint8_t *key_at(const struct d_line *line, size_t index)
{
    const uint8_t *key = line->tuple;
    for (size_t i = 0; i < index; i++)
        key += d_slot_size(line->keys->types[i]);
    return key;
}

// Joined aggregations may give one key different sizes; what is missing counts as zero.
static int compare_key(const struct d_line *a, const struct d_line *b, size_t index)
{
    struct d_type type = a->keys->types[index];
    const uint8_t *x = key_at(a, index), *y = key_at(b, index);
    size_t x_size = d_slot_size(type), y_size = d_slot_size(b->keys->types[index]);
    if (type.kind == D_STRING)
        return strncmp((const char *)x, (const char *)y, MIN(x_size, y_size));
    for (size_t at = 0; at < MAX(x_size, y_size); at += 8) {
        uint64_t left = at < x_size ? d_word(x + at) : 0, right = at < y_size ? d_word(y + at) : 0;
        if (left != right)
            return type.is_signed ? COMPARE((int64_t)left, (int64_t)right) : COMPARE(left, right);
    }
    return 0;
}

struct order {
    const struct d_table *table;
    const struct d_options *options;
};

static int compare_tuples(const struct d_line *a, const struct d_line *b, size_t first)
{
    size_t count = a->keys->count;
    int order = 0;
    for (size_t i = 0; i < count && !order; i++)
        order = compare_key(a, b, (i + (first < count ? first : 0)) % count);
    return order;
}

static int compare_lines(const void *left, const void *right, void *context)
{
    const struct d_line *a = left, *b = right;
    const struct d_table *table = ((const struct order *)context)->table;
    const struct d_options *options = ((const struct order *)context)->options;
    size_t first = options->sort_position < table->column_count ? options->sort_position : 0;
    int order = 0;
    for (size_t i = 0; i < table->column_count && !order && !options->sort_by_key; i++) {
        size_t column = (first + i) % table->column_count;
        const struct d_aggregation *aggregation = table->columns[column]->aggregation;
        long double x = rank(aggregation, a->rows[column]), y = rank(aggregation, b->rows[column]);
        order = COMPARE(x, y);
    }
    if (!order)
        order = compare_tuples(a, b, options->sort_key_position);
    return options->sort_reversed ? -order : order;
}

static void sort_table(struct d_table *table, const struct d_options *options)
{
    if (table->lines.count)
        qsort_r(table->lines.items, table->lines.count, sizeof *table->lines.items, compare_lines,
                &(struct order){table, options});
}

static void fill_table(struct d_table *table, struct d_totals *const *columns, size_t count)
{
    *table = (struct d_table){.columns = columns, .column_count = count};
    for (size_t i = 0; i < count; i++)
        map_each (entry, &columns[i]->rows)
            for (const struct d_row *row = entry->value.pointer; row; row = row->next) {
                const struct d_row **rows = arena_alloc(&table->arena, count, sizeof row);
                rows[i] = row;
                vec_push(&table->lines,
                         (struct d_line){&columns[i]->aggregation->keys, row->tuple, rows});
            }
}

static void join_lines(struct d_table *table)
{
    sort_table(table, &(struct d_options){.sort_by_key = true});
    size_t kept = 0;
    vec_each (line, &table->lines) {
        if (!kept || compare_tuples(&table->lines.items[kept - 1], line, 0))
            table->lines.items[kept++] = *line;
        for (size_t i = 0; i < table->column_count; i++)
            if (line->rows[i])
                table->lines.items[kept - 1].rows[i] = line->rows[i];
    }
    table->lines.count = kept;
}

void d_table_init(struct d_table *table, struct d_totals *const *columns, size_t count)
{
    fill_table(table, columns, count);
    if (count > 1)
        join_lines(table);
    sort_table(table, &columns[0]->program->options);
}

void d_table_deinit(struct d_table *table)
{
    vec_deinit(&table->lines);
    arena_deinit(&table->arena);
}

void d_totals_truncate(struct d_totals *totals, int64_t count)
{
    struct d_totals old = *totals, *column = &old;
    DEFER(d_table_deinit) struct d_table table;
    fill_table(&table, &column, 1);
    sort_table(&table, &(struct d_options){.sort_reversed = count > 0});
    totals->rows = (struct map){0};
    uint64_t keep = count < 0 ? -(uint64_t)count : (uint64_t)count;
    for (size_t i = 0; i < MIN(keep, table.lines.count); i++) {
        const struct d_row *row = table.lines.items[i].rows[0];
        memcpy(find_row(totals, row->tuple)->cells, row->cells,
               d_bucket_count(totals->aggregation) * sizeof *row->cells);
    }
    d_totals_deinit(&old);
}
