// A sequence as a table: a row for each item and a column for each member. The first rows settle
// the columns, and the rest stream.
#include <inttypes.h>
#include <string.h>

#include "base/inert.h"
#include "query/native.h"
#include "report/query.h"

enum {
    ROWS_MEASURED = 1000,
    DEFAULT_CELL_WIDTH = 60,
};

struct column {
    const char *name;
    size_t width;
};

struct grid {
    struct sink sink;
    struct text *out;
    struct value_format format;
    const struct query_view *view;
    VEC(struct column) columns;
    struct value *waiting; // rows: records of strings
    uint64_t index;
    bool has_heading, is_cut;
};

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static struct value *cell_of(struct query *query, const struct grid *grid, struct value *value)
{
    struct value_format format = grid->format;
    format.bare |= value->class == &string_class && !strpbrk(value->data, "\n\t");
    DEFER(buffer_deinit) struct buffer text = {0};
    if (value->class != &null_class)
        value_summarise(query, value, &format, &text);
    if (!text.size && !value->class->is_scalar)
        buffer_puts(&text, "{...}");
    size_t most = grid->view->cell_width ? MAX(grid->view->cell_width, 4) : DEFAULT_CELL_WIDTH;
    if (width_of(buffer_text(&text)) > most) {
        size_t end = 0;
        for (size_t kept = 0; kept < most - 3 || (text.data[end] & 0xc0) == 0x80; end++)
            kept += (text.data[end] & 0xc0) != 0x80;
        buffer_truncate(&text, end);
        buffer_puts(&text, "...");
    }
    DEFER(buffer_deinit) struct buffer shown = {0}; // as wide as it will be printed
    inert_append(&shown, buffer_text(&text), text.size);
    return value_string(query, buffer_text(&shown));
}

static struct value *row_of(struct query *query, const struct grid *grid, struct value *item,
                            const char *label)
{
    struct value *row =
        record_add(value_record(query, &record_class), "", value_string(query, label));
    bool is_cell = item->class->is_scalar || native_is_text(item) ||
                   (item->class == &native_class && value_as_sequence(query, item));
    struct value *members =
        is_cell || query->error ? NULL : value_members(query, item, MEMBERS_MAIN);
    query_catch(query, NULL);
    if (!members || !members->held.count)
        return record_add(row, "Value", cell_of(query, grid, item));
    for (size_t i = 0; i < members->held.count; i++) {
        SCOPED(free) char *number = xasprintf("[%zu]", i);
        const char *name = record_name(members, i);
        if (members->held.items[i]->class != &null_class || members == item)
            record_add(row, name ? name : query_intern(query, number),
                       cell_of(query, grid, members->held.items[i]));
    }
    if (item->class->each && item->class->members) // a group
        record_add(row, "Count",
                   cell_of(query, grid, NEED(value_invoke(query, item, "Count", NULL, 0))));
    return row;
}

// A column that earlier rows lacked goes after its neighbour in this row.
static void measure(struct grid *grid, const struct value *row)
{
    for (size_t i = 0, place = 0; i < row->held.count; i++, place++) {
        const char *name = record_name(row, i);
        size_t found = 0, count = grid->columns.count;
        while (found < count && !string_equal(grid->columns.items[found].name, name))
            found++;
        if (found == count) {
            vec_push(&grid->columns, {0});
            struct column *slot = &grid->columns.items[found = place];
            memmove(slot + 1, slot, (count - place) * sizeof *slot);
            *slot = (struct column){name, width_of(name)};
        }
        struct column *column = &grid->columns.items[place = found];
        if (!grid->has_heading)
            column->width = MAX(column->width, width_of(row->held.items[i]->data));
    }
}

// Without a row, the heading.
static void print_row(struct grid *grid, const struct value *row)
{
    DEFER(buffer_deinit) struct buffer line = {0};
    vec_each (column, &grid->columns) {
        size_t index = row ? record_find(row, column->name) : SIZE_MAX;
        const char *text = !row                ? column->name
                           : index == SIZE_MAX ? ""
                                               : row->held.items[index]->data;
        size_t width = width_of(text);
        buffer_printf(&line, "%s%*s", text, (int)(MAX(column->width, width) - width + 2), "");
    }
    while (line.size && line.data[line.size - 1] == ' ')
        buffer_truncate(&line, line.size - 1);
    text_styled(grid->out, row ? TEXT_PLAIN : TEXT_STRONG, "%s", buffer_text(&line));
    text_print(grid->out, "\n");
}

static void flush_waiting(struct grid *grid)
{
    if (grid->has_heading || !grid->waiting->held.count)
        return;
    grid->has_heading = true;
    print_row(grid, NULL);
    vec_each (row, &grid->waiting->held)
        print_row(grid, *row);
}

static bool add_row(struct query *query, struct grid *grid, struct value *item, const char *label)
{
    struct value *row = NEED(row_of(query, grid, item, label));
    size_t columns = grid->columns.count;
    measure(grid, row);
    if (grid->has_heading && grid->columns.count > columns)
        print_row(grid, NULL);
    if (grid->has_heading)
        print_row(grid, row);
    else if (value_hold(grid->waiting, row)->held.count == ROWS_MEASURED)
        flush_waiting(grid);
    return !ferror(grid->out->stream);
}

static bool take_row(struct query *query, struct sink *sink, struct value *item)
{
    struct grid *grid = CONTAINER_OF(sink, struct grid, sink);
    uint64_t index = grid->index++;
    if (index < grid->view->skip)
        return true;
    grid->is_cut = index - grid->view->skip == grid->view->limit;
    SCOPED(free) char *label = xasprintf("[0x%" PRIx64 "]", index);
    return !grid->is_cut && add_row(query, grid, item, label);
}

struct error *query_grid(struct text *out, struct query *query, const struct query_result *result,
                         const struct query_view *view)
{
    struct grid grid = {
        {.take = take_row}, out, result->format, view, .waiting = value_list(query)};
    struct value *items = value_as_sequence(query, result->value);
    if (items)
        value_each(query, items, &grid.sink);
    else if (!query->error)
        add_row(query, &grid, result->value, "");
    flush_waiting(&grid);
    if (grid.is_cut)
        query_text_more(out, 0, grid.index - 1);
    else if (!grid.has_heading && !query->error)
        text_styled(out, TEXT_FAINT, "(no items)\n");
    vec_deinit(&grid.columns);
    return query_take_error(query);
}
