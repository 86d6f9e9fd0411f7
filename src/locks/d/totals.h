// An aggregation as the consumer holds it: a row for each tuple, summed over CPUs and time.
#pragma once

#include "base/map.h"
#include "locks/d/layout.h"
#include "locks/d/program.h"

struct d_row {
    struct d_row *next; // with the same hash
    uint8_t *tuple;
    struct d_cell cells[]; // one for each bucket
};

struct d_totals {
    const struct d_program *program;
    const struct d_aggregation *aggregation;
    struct map rows; // by the tuple's hash
    int64_t divisor; // from normalize()
    bool printed;
};

// One tuple of printa(), with its row in each aggregation; NULL where there is none.
struct d_line {
    const struct d_tuple *keys;
    const uint8_t *tuple;
    const struct d_row **rows;
};

struct d_table {
    struct d_totals *const *columns;
    size_t column_count;
    VEC(struct d_line) lines;
    struct arena arena;
};

void d_totals_deinit(struct d_totals *totals);
void d_totals_add(struct d_totals *totals, const struct d_cell_key *key, struct d_cell cell);
void d_totals_clear(struct d_totals *totals);
// Keeps the `count` rows of greatest value, or of least if it is negative.
void d_totals_truncate(struct d_totals *totals, int64_t count);

size_t d_bucket_count(const struct d_aggregation *aggregation);
int64_t d_bucket_floor(const struct d_aggregation *aggregation, size_t bucket);
// What is printed for a row that is no histogram, or for one bucket. `row` may be NULL.
int64_t d_row_value(const struct d_totals *totals, const struct d_row *row, size_t bucket);

// Joins the aggregations by tuple, and sorts as the options say.
void d_table_init(struct d_table *table, struct d_totals *const *columns, size_t count);
void d_table_deinit(struct d_table *table);
