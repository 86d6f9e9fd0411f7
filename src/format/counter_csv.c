#include "format/counter_csv.h"

#include <string.h>

#include "base/decode.h"
#include "base/map.h"
#include "base/strings.h"
#include "format/counter_series.h"
#include "format/csv.h"

#define NO_COLUMN SIZE_MAX

enum {
    RECOGNISE_BYTES = 64 << 10
};

enum layout {
    LAYOUT_NONE,
    LAYOUT_DOTNET_COUNTERS, // a line for each counter at each time
    LAYOUT_PERFMON,         // this and the next: a column for each counter
    LAYOUT_OWN,
};

struct table {
    enum layout layout;
    size_t line, width;
    size_t time, provider, name, type, value; // columns
    VEC(struct counter_source *) columns;
    struct string_map sources, instances; // by name
    struct counter_readings readings;
    string_vec cells;
    struct arena arena;
};

static void table_deinit(struct table *table)
{
    vec_deinit(&table->columns);
    string_map_deinit(&table->sources);
    string_map_deinit(&table->instances);
    vec_deinit(&table->readings.list);
    vec_deinit(&table->cells);
    arena_deinit(&table->arena);
}

static enum layout layout_of_heading(const char *line)
{
    if (strcasestr(line, "Mean") && wildcard_match("*Counter*Name*", line, true) &&
        strcasestr(line, "Increment"))
        return LAYOUT_DOTNET_COUNTERS;
    if (strcasestr(line, "(PDH-") || wildcard_match("*\\Process*(*)\\*", line, true) ||
        wildcard_match("*\\.NET CLR *(*)\\*", line, true))
        return LAYOUT_PERFMON;
    return strcasestr(line, counter_kinds[COUNTER_WORKING_SET].name) ? LAYOUT_OWN : LAYOUT_NONE;
}

static char separator_of(const char *heading)
{
    char best = ',';
    size_t most = 0;
    for (const char *candidate = ",;\t|"; *candidate; candidate++) {
        size_t count = 0;
        for (const char *at = heading; *at; at++)
            count += *at == *candidate;
        if (count > most) {
            most = count;
            best = *candidate;
        }
    }
    return best;
}

static size_t find_column(const struct table *table, const char *pattern)
{
    for (size_t i = 0; i < table->cells.count; i++)
        if (wildcard_match(pattern, table->cells.items[i], true))
            return i;
    return NO_COLUMN;
}

static const char *cell_at(const struct table *table, size_t column)
{
    return column < table->cells.count ? table->cells.items[column] : "";
}

// "\\HOST\Process(w3wp#1)\Private Bytes". The newer "Process V2" adds ":PID" to the instance.
static const char *instance_of(struct table *table, const char *path)
{
    const char *open = strchr(path, '('), *close = strrchr(path, '\\');
    if (!open || close <= open + 1 || close[-1] != ')')
        return NULL;
    return string_map_intern(&table->instances, open + 1, close - open - 2);
}

static void describe(struct table *table, const char *name, struct counter_source *source)
{
    const struct counter_meaning *meaning = NULL;
    if (table->layout == LAYOUT_DOTNET_COUNTERS) {
        meaning = counter_of_dotnet_counters(name);
        source->is_increment =
            meaning && counter_kinds[meaning->counter].is_total &&
            (!strcasecmp(cell_at(table, table->type), "Rate") || strchr(name, '/'));
    } else if (table->layout == LAYOUT_PERFMON) {
        source->instance = instance_of(table, name);
        meaning = source->instance ? counter_of_perfmon(name) : NULL;
    }
    if (meaning)
        source->meaning = *meaning;
    for (enum counter i = 0; table->layout == LAYOUT_OWN && i < COUNTER_COUNT; i++)
        if (!strcasecmp(name, counter_kinds[i].name))
            source->meaning = (struct counter_meaning){counter_kinds[i].name, i, 1, COUNTER_AS_IS};
}

// NULL for a counter that is of no use here.
static struct counter_source *source_named(struct table *table, const char *name)
{
    union map_value *slot = string_map_slot(&table->sources, name, strlen(name));
    if (!slot->pointer) {
        slot->pointer = ARENA_NEW(&table->arena, struct counter_source);
        describe(table, name, slot->pointer);
    }
    struct counter_source *source = slot->pointer;
    return source->meaning.pattern ? source : NULL;
}

static void take_heading(struct table *table, char *line)
{
    table->readings.separator = separator_of(line);
    table->readings.line_is_sample = table->layout != LAYOUT_DOTNET_COUNTERS;
    csv_split(line, table->readings.separator, &table->cells);
    table->width = table->cells.count;
    static const char *const times[] = {"(PDH-*", "Timestamp*", "Time", "Date*", "?*"};
    table->time = NO_COLUMN;
    for (size_t i = 0; i < COUNT_OF(times) && table->time == NO_COLUMN; i++)
        table->time = find_column(table, times[i]);
    table->provider = find_column(table, "Provider");
    table->name = find_column(table, "Counter*Name");
    table->type = find_column(table, "Counter*Type");
    table->value = find_column(table, "Mean*");
    table->columns.count = 0;
    for (size_t i = 0; table->readings.line_is_sample && i < table->width; i++)
        vec_push(&table->columns, source_named(table, table->cells.items[i]));
}

static void join_cells(struct table *table, size_t column, const char *between)
{
    const char **cells = table->cells.items + column;
    cells[0] = arena_printf(&table->arena, "%s%s%s", cells[0], between, cells[1]);
    table->cells.count--;
    memmove(cells + 1, cells + 2, (table->cells.count - column - 1) * sizeof *cells);
}

// dotnet-counters quotes nothing, though some cultures have a comma in a time or in a number.
static void mend_commas(struct table *table)
{
    if (table->readings.separator != ',')
        return;
    if (table->cells.count > table->width && strchr(cell_at(table, table->time + 1), ':'))
        join_cells(table, table->time, " ");
    if (table->cells.count > table->width && table->value < table->width &&
        *cell_at(table, table->value + 1))
        join_cells(table, table->value, ".");
}

static void add_reading(struct table *table, struct counter_source *source, size_t column)
{
    struct counter_reading reading = {.source = source,
                                      .time = cell_at(table, table->time),
                                      .text = cell_at(table, column),
                                      .line = table->line};
    // A time without digits marks a row of totals or remarks.
    if (source && !csv_is_blank(reading.text) && strpbrk(reading.time, "0123456789"))
        vec_push(&table->readings.list, reading);
}

static struct error *take_row(struct table *table, char *line)
{
    csv_split(line, table->readings.separator, &table->cells);
    if (table->layout == LAYOUT_DOTNET_COUNTERS) {
        mend_commas(table);
        if (table->provider == NO_COLUMN ||
            !strcasecmp(cell_at(table, table->provider), "System.Runtime"))
            add_reading(table, source_named(table, cell_at(table, table->name)), table->value);
        return NULL;
    }
    for (size_t i = table->width; i < table->cells.count; i++)
        if (*table->cells.items[i] && strchr(cell_at(table, table->time), ':'))
            return error_remedy(error_new("line %zu has more cells than the heading", table->line),
                                "put quotes around numbers that have a decimal comma");
    for (size_t i = 0; i < table->columns.count; i++)
        add_reading(table, table->columns.items[i], i);
    return NULL;
}

static void take_lines_until_heading(struct table *table, char **rest)
{
    for (char *line; *rest && (line = decode_next_line(rest));) {
        table->line++;
        table->layout = layout_of_heading(line);
        if (table->layout != LAYOUT_NONE && strpbrk(line, ",;\t|")) {
            take_heading(table, line);
            return;
        }
    }
    table->layout = LAYOUT_NONE;
}

bool counter_csv_recognise(const void *data, size_t size)
{
    if (!decode_is_text(data, size))
        return false;
    DEFER(buffer_deinit) struct buffer text = {0};
    DEFER(table_deinit) struct table table = {0};
    decode_text(data, MIN(size, RECOGNISE_BYTES), &text);
    char *rest = text.data;
    take_lines_until_heading(&table, &rest);
    return table.layout != LAYOUT_NONE && !string_starts(buffer_text(&text), "{");
}

struct error *counter_csv_read(const void *data, size_t size, const char *process,
                               struct counter_log *out)
{
    static const char *const tools[] = {NULL, "dotnet-counters", "Performance Monitor", "hindcast"};
    DEFER(buffer_deinit) struct buffer text = {0};
    DEFER(table_deinit) struct table table = {0};
    decode_text(data, size, &text);
    bool is_ended = string_ends(buffer_text(&text), "\n");
    char *rest = text.data;
    take_lines_until_heading(&table, &rest);
    if (table.layout == LAYOUT_NONE)
        return error_remedy(error_new("it has no heading of a counter log"),
                            "keep the first line as the tool wrote it");
    out->tool = tools[table.layout];
    for (char *line; (line = decode_next_line(&rest));) {
        table.line++;
        if (layout_of_heading(line) == table.layout) // logs that were joined
            take_heading(&table, line);
        else
            TRY(take_row(&table, line));
    }
    if (!table.readings.list.count)
        return error_remedy(error_new("it has no values of a memory counter"),
                            "collect System.Runtime with dotnet-counters, or Process and .NET CLR "
                            "Memory, under their English names, with Performance Monitor");
    table.readings.ends_in_cell = !is_ended && vec_last(&table.readings.list)->line == table.line;
    return counter_series_build(&table.readings, process, out);
}

void counter_log_deinit(struct counter_log *log)
{
    vec_deinit(&log->samples);
    vec_deinit(&log->notes);
    arena_deinit(&log->arena);
}
