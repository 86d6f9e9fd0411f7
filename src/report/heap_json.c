#include "report/heap.h"

void path_json(struct json *json, const char *key, const struct path *path)
{
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(vec_deinit) string_vec lines = {0};
    if (path->count)
        path_lines(path, &arena, &lines);
    json_strings(json, key, &lines);
}

static void write_tally(struct json *json, const char *key, struct tally tally)
{
    json_begin_object(json, key);
    json_uint(json, "count", tally.count);
    json_uint(json, "bytes", tally.bytes);
    json_end_object(json);
}

static void write_if_known(struct json *json, const char *key, uint64_t value, bool known)
{
    if (known)
        json_uint(json, key, value);
    else
        json_null(json, key);
}

static void write_type(struct json *json, const struct census *census,
                       const struct census_type *type)
{
    json_begin_object(json, NULL);
    json_string(json, "name", type->name);
    json_uint(json, "count", type->total.count);
    json_uint(json, "bytes", type->total.bytes);
    if (census->has_retained)
        json_uint(json, "retained", type->retained);
    json_begin_object(json, "generations");
    for (enum generation generation = 0; generation < GENERATION_COUNT; generation++)
        if (type->by_generation[generation].count)
            write_tally(json, generation_name(generation), type->by_generation[generation]);
    json_end_object(json);
    json_end_object(json);
}

static void write_generations(struct json *json, const struct census *census)
{
    json_begin_array(json, "generations");
    for (enum generation generation = 0; generation < GENERATION_COUNT; generation++) {
        if (!census->by_generation[generation].count && !census->free_bytes[generation])
            continue;
        json_begin_object(json, NULL);
        json_string(json, "name", generation_name(generation));
        json_uint(json, "count", census->by_generation[generation].count);
        json_uint(json, "bytes", census->by_generation[generation].bytes);
        json_uint(json, "free", census->free_bytes[generation]);
        json_double(json, "fragmentation", census_fragmentation(census, generation));
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_holders(struct json *json, const struct census *census)
{
    json_begin_array(json, "holders");
    vec_each (holder, &census->holders) {
        const struct path_step *step = &holder->path.steps[holder->path.count - 1];
        json_begin_object(json, NULL);
        json_string(json, "type", step->type);
        json_address(json, "address", step->address);
        json_uint(json, "retained", holder->retained);
        path_json(json, "path", &holder->path);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_duplicates(struct json *json, const struct census *census)
{
    json_uint(json, "duplicate_string_bytes", census->duplicate_waste);
    json_begin_array(json, "duplicate_strings");
    vec_each (duplicate, &census->duplicates) {
        json_begin_object(json, NULL);
        json_string(json, "text", duplicate->text);
        json_bool(json, "truncated", duplicate->cut);
        json_uint(json, "count", duplicate->count);
        json_uint(json, "wasted", duplicate->wasted);
        json_end_object(json);
    }
    json_end_array(json);
}

void census_json(struct json *json, const struct census *census)
{
    json_string(json, "runtime", census->runtime);
    json_uint(json, "count", census->total.count);
    json_uint(json, "bytes", census->total.bytes);
    json_bool(json, "live_only", census->live_only);
    write_if_known(json, "live_bytes", census->live.bytes, census->knows_live);
    write_if_known(json, "committed", census->committed, census->committed);
    write_if_known(json, "paused_ns", census->pause_ns, census->pause_ns);
    write_generations(json, census);
    json_begin_array(json, "types");
    vec_each (type, &census->types)
        write_type(json, census, type);
    json_end_array(json);
    if (census->has_retained)
        write_holders(json, census);
    if (census->has_strings)
        write_duplicates(json, census);
    json_strings(json, "notes", &census->notes);
}

static void write_row(struct json *json, const char *key, const struct diff *diff,
                      const struct diff_row *row)
{
    json_begin_object(json, key);
    json_string(json, "name", row->name);
    write_tally(json, "before", row->sides[DIFF_BEFORE]);
    write_tally(json, "after", row->sides[DIFF_AFTER]);
    json_int(json, "count_growth", row->count_growth);
    json_int(json, "bytes_growth", row->bytes_growth);
    if (diff->has_idle) {
        write_tally(json, "idle", row->sides[DIFF_IDLE]);
        json_int(json, "count_stayed", row->count_stayed);
        json_int(json, "bytes_stayed", row->bytes_stayed);
    }
    json_end_object(json);
}

void diff_json(struct json *json, const struct diff *diff)
{
    json_bool(json, "live_only", diff->live_only);
    write_row(json, "total", diff, &diff->total);
    json_begin_array(json, "types");
    vec_each (row, &diff->rows)
        write_row(json, NULL, diff, row);
    json_end_array(json);
    json_strings(json, "notes", &diff->notes);
}
