#include "heap/diff.h"

#include <string.h>

static void subtract(struct diff_row *row, enum diff_side last)
{
    const struct tally *sides = row->sides;
    row->count_growth = (int64_t)(sides[DIFF_AFTER].count - sides[DIFF_BEFORE].count);
    row->bytes_growth = (int64_t)(sides[DIFF_AFTER].bytes - sides[DIFF_BEFORE].bytes);
    row->count_stayed = (int64_t)(sides[last].count - sides[DIFF_BEFORE].count);
    row->bytes_stayed = (int64_t)(sides[last].bytes - sides[DIFF_BEFORE].bytes);
}

static int compare_rows(const void *left, const void *right)
{
    const struct diff_row *a = left, *b = right;
    if (a->bytes_stayed != b->bytes_stayed)
        return COMPARE(b->bytes_stayed, a->bytes_stayed);
    return a->bytes_growth != b->bytes_growth ? COMPARE(b->bytes_growth, a->bytes_growth)
                                              : strcmp(a->name, b->name);
}

static void add_note(struct diff *diff, const char *text)
{
    vec_each (note, &diff->notes)
        if (!strcmp(*note, text))
            return;
    vec_push(&diff->notes, text);
}

void diff_compute(const struct census *sides, size_t count, struct diff *out)
{
    ASSERT(count == DIFF_IDLE || count == DIFF_SIDES);
    *out = (struct diff){.live_only = true, .has_idle = count == DIFF_SIDES, .total.name = "total"};
    DEFER(string_map_deinit) struct string_map rows = {0};
    for (size_t side = 0; side < count; side++) {
        out->total.sides[side] = sides[side].total;
        out->live_only &= sides[side].live_only;
        vec_each (note, &sides[side].notes)
            add_note(out, *note);
        if (sides[side].live_only != sides->live_only)
            add_note(out, "some of these count garbage and some do not, so they compare badly");
        vec_each (type, &sides[side].types) {
            union map_value *row = string_map_slot(&rows, type->name, strlen(type->name));
            if (!row->number) {
                vec_push(&out->rows, (struct diff_row){.name = type->name});
                row->number = out->rows.count;
            }
            out->rows.items[row->number - 1].sides[side] = type->total;
        }
    }
    enum diff_side last = out->has_idle ? DIFF_IDLE : DIFF_AFTER;
    subtract(&out->total, last);
    size_t kept = 0;
    vec_each (row, &out->rows) {
        subtract(row, last);
        if (row->count_growth || row->bytes_growth || row->count_stayed || row->bytes_stayed)
            out->rows.items[kept++] = *row;
    }
    out->rows.count = kept;
    vec_sort(&out->rows, compare_rows);
}

void diff_deinit(struct diff *diff)
{
    vec_deinit(&diff->rows);
    vec_deinit(&diff->notes);
}
