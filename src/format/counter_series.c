#include "format/counter_series.h"

#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/strings.h"
#include "format/csv.h"
#include "format/timestamp.h"

enum {
    MOST_NAMES_LISTED = 12
};

// The tools write a point; a spreadsheet that separates by semicolons writes a comma.
static char choose_decimal_mark(const struct counter_readings *readings, struct counter_log *log)
{
    const struct counter_reading *doubtful = NULL;
    vec_each (reading, &readings->list) {
        char mark = csv_decimal_mark(reading->text);
        if (mark)
            return mark;
        if (!doubtful && strpbrk(reading->text, ".,"))
            doubtful = reading;
    }
    char mark = readings->separator == ';' ? ',' : '.';
    if (doubtful && (mark != '.' || strchr(doubtful->text, ',')))
        vec_push(&log->notes,
                 arena_printf(&log->arena, "Took '%c' as the decimal mark in '%s' on line %zu.",
                              mark, doubtful->text, doubtful->line));
    return mark;
}

static struct error *parse_values(struct counter_readings *readings, struct counter_log *log)
{
    char usual = choose_decimal_mark(readings, log);
    vec_each (reading, &readings->list) {
        char own = csv_decimal_mark(reading->text);
        if (!csv_number(reading->text, own ? own : usual, &reading->value))
            return error_remedy(
                error_new("line %zu: '%s' is not a number", reading->line, reading->text),
                "correct or delete that line");
        reading->value *= reading->source->meaning.scale;
    }
    return NULL;
}

// A log that was copied while it grew can end within a number, which would pass for a sharp fall.
static void drop_cut_value(struct counter_readings *readings, struct counter_log *log)
{
    const struct counter_reading *last = vec_last(&readings->list), *before = NULL;
    for (const struct counter_reading *each = readings->list.items; each < last; each++)
        before = each->source == last->source ? each : before;
    if (!before || last->source->is_increment || last->value >= before->value / 5)
        return;
    vec_push(&log->notes,
             arena_printf(&log->arena,
                          "The log seems cut off in '%s' on line %zu, which was left out.",
                          last->text, last->line));
    readings->list.count--;
}

// Returns the first reading that this order cannot explain, or NULL.
static const struct counter_reading *parse_times_as(struct counter_readings *readings,
                                                    enum date_order order, double *span)
{
    double least = INFINITY, most = -INFINITY;
    vec_each (reading, &readings->list) {
        if (reading > readings->list.items && string_equal(reading->time, reading[-1].time))
            reading->seconds = reading[-1].seconds;
        else if (!timestamp_parse(reading->time, order, &reading->seconds))
            return reading;
        least = fmin(least, reading->seconds);
        most = fmax(most, reading->seconds);
    }
    *span = most - least;
    return NULL;
}

// Times without a date pass midnight by going back most of a day.
static void unwrap_midnights(struct counter_readings *readings)
{
    const double day = 86400;
    for (size_t i = 1; i < readings->list.count; i++) {
        struct counter_reading *reading = &readings->list.items[i];
        if (reading->seconds < day)
            reading->seconds += day * round((reading[-1].seconds - reading->seconds) / day);
    }
}

// Only differences matter, so the order of day and month does only if the date changes. The
// wrong one then puts a month where there was a night.
static struct error *parse_times(struct counter_readings *readings, struct counter_log *log)
{
    static const char *const names[] = {"month", "day", "year"};
    const struct counter_reading *furthest = readings->list.items;
    double spans[DATE_ORDER_COUNT];
    enum date_order best = DATE_MONTH_FIRST;
    for (enum date_order order = 0; order < DATE_ORDER_COUNT; order++) {
        spans[order] = INFINITY;
        const struct counter_reading *bad = parse_times_as(readings, order, &spans[order]);
        furthest = bad && bad > furthest ? bad : furthest;
        best = spans[order] < spans[best] ? order : best;
    }
    if (isinf(spans[best]))
        return error_remedy(
            error_new("line %zu: '%s' is not a date and time", furthest->line, furthest->time),
            "write it as 2026-01-31 23:59:59, or delete that line");
    double other = spans[best == DATE_MONTH_FIRST ? DATE_DAY_FIRST : DATE_MONTH_FIRST];
    if (isfinite(other) && other > spans[best])
        vec_push(&log->notes,
                 arena_printf(&log->arena, "Took the %s to come first in the dates.", names[best]));
    parse_times_as(readings, best, &other);
    unwrap_midnights(readings);
    return NULL;
}

static int compare_readings(const void *a, const void *b)
{
    const struct counter_reading *x = a, *y = b;
    if (x->seconds != y->seconds)
        return COMPARE(x->seconds, y->seconds);
    return x->line != y->line ? COMPARE(x->line, y->line) : COMPARE(x->text, y->text);
}

struct instance {
    const char *name;
    double first[COUNTER_COUNT], growth; // of whichever size grew most
    bool is_managed;
};

typedef VEC(struct instance) instance_vec;

static void list_instances(const struct counter_readings *readings, instance_vec *out)
{
    DEFER(map_deinit) struct map indexes = {0}; // the names are interned
    vec_each (reading, &readings->list) {
        union map_value *index = map_slot(&indexes, (uintptr_t)reading->source->instance);
        if (!index->number) {
            vec_push(out, (struct instance){.name = reading->source->instance});
            index->number = out->count;
        }
        struct instance *instance = &out->items[index->number - 1];
        enum counter counter = reading->source->meaning.counter;
        instance->is_managed |= counter >= COUNTER_FIRST_OF_RUNTIME && reading->value > 0;
        if (counter_kinds[counter].unit != COUNTER_IN_BYTES || counter_kinds[counter].is_total)
            continue;
        if (!instance->first[counter])
            instance->first[counter] = reading->value;
        instance->growth = fmax(instance->growth, reading->value - instance->first[counter]);
    }
}

// Sums over all processes come last, then native processes.
static bool is_likelier(const struct instance *a, const struct instance *b)
{
    int order = COMPARE(a->name[0] != '_', b->name[0] != '_');
    order = order ? order : COMPARE(a->is_managed, b->is_managed);
    return order ? order > 0 : a->growth > b->growth;
}

static struct error *choose_instance(const struct counter_readings *readings, const char *process,
                                     struct counter_log *log, const char **chosen)
{
    if (!readings->list.items[0].source->instance)
        return NULL;
    DEFER(vec_deinit) instance_vec instances = {0};
    DEFER(buffer_deinit) struct buffer names = {0};
    list_instances(readings, &instances);
    const struct instance *best = NULL;
    vec_each (instance, &instances) {
        if (process ? !strcasecmp(process, instance->name) : !best || is_likelier(instance, best))
            best = instance;
        if (instance - instances.items < MOST_NAMES_LISTED)
            buffer_printf(&names, "%s%s", names.size ? ", " : "", instance->name);
    }
    buffer_puts(&names, instances.count > MOST_NAMES_LISTED ? "..." : "");
    if (!best)
        return error_remedy(error_new("the log has no process '%s'", process), "name one of %s",
                            names.data);
    *chosen = best->name;
    log->process = arena_strdup(&log->arena, best->name);
    if (!process && instances.count > 1)
        vec_push(&log->notes,
                 arena_printf(&log->arena, "The log covers %s. This is about %s alone.", names.data,
                              best->name));
    return NULL;
}

// Where a file has a counter under two names, one of them supplies it.
static void choose_owners(const struct counter_readings *readings, const char *instance,
                          const struct counter_source **owners)
{
    vec_each (reading, &readings->list) {
        const struct counter_source *source = reading->source;
        const struct counter_source **owner = &owners[source->meaning.counter];
        if (source->instance == instance &&
            (!*owner || strcmp(source->meaning.pattern, (*owner)->meaning.pattern) < 0))
            *owner = source;
    }
}

static void group_samples(const struct counter_readings *readings, const char *instance,
                          const struct counter_source **owners, counter_sample_vec *samples)
{
    size_t line = 0;
    vec_each (reading, &readings->list) {
        struct counter_source *source = reading->source;
        const struct counter_meaning *meaning = &source->meaning;
        if (source->instance != instance ||
            meaning->pattern != owners[meaning->counter]->meaning.pattern)
            continue;
        if (readings->line_is_sample ? reading->line != line
                                     : source->last_sample == samples->count)
            vec_push(samples, counter_sample_unknown(reading->seconds));
        line = reading->line;
        source->last_sample = samples->count;
        double *value = &vec_last(samples)->values[meaning->counter];
        bool adds = meaning->form == COUNTER_PART || meaning->form == COUNTER_FRAGMENT_BYTES;
        *value = reading->value + (adds && !isnan(*value) ? *value : 0);
    }
}

// A spreadsheet drops the seconds. Samples with one time then share out the gap to the next.
// The first and last runs may be partial, so the longest run sets their pace.
static void spread_equal_times(counter_sample_vec *samples)
{
    struct counter_sample *items = samples->items;
    double pace = INFINITY;
    for (size_t first = 0, i = 1; i < samples->count; i++) {
        if (items[i].seconds == items[first].seconds)
            continue;
        pace = fmin(pace, (items[i].seconds - items[first].seconds) / (double)(i - first));
        first = i;
    }
    for (size_t first = 0, end = 0; isfinite(pace) && first < samples->count; first = end) {
        double start = items[first].seconds;
        while (end < samples->count && items[end].seconds == start)
            end++;
        if (!first && (end > 1 || (samples->count > 2 && items[1].seconds == items[2].seconds)))
            start = items[end].seconds - pace * (double)end;
        for (size_t i = first; i < end; i++)
            items[i].seconds = start + pace * (double)(i - first);
    }
}

static void accumulate(counter_sample_vec *samples, const struct counter_source *source)
{
    double total = 0, before = samples->items[0].seconds;
    vec_each (sample, samples) {
        double *value = &sample->values[source->meaning.counter];
        if (isnan(*value))
            continue;
        total += *value * (source->is_increment ? 1 : sample->seconds - before);
        before = sample->seconds;
        *value = total;
    }
}

static bool has_form(const struct counter_source *source, enum counter_form form)
{
    return source && source->meaning.form == form;
}

// The newer counters have no heap size, and give two others in a different form.
static void derive(double *values, const struct counter_source **owners)
{
    double heap = values[COUNTER_GEN0] + values[COUNTER_GEN1] + values[COUNTER_GEN2] +
                  values[COUNTER_LOH] + (owners[COUNTER_POH] ? values[COUNTER_POH] : 0);
    if (!owners[COUNTER_HEAP])
        values[COUNTER_HEAP] = heap;
    if (has_form(owners[COUNTER_FRAGMENTATION], COUNTER_FRAGMENT_BYTES))
        values[COUNTER_FRAGMENTATION] /= heap ? heap : 1;
    for (size_t i = COUNTER_GEN1_COLLECTIONS; i >= COUNTER_GEN0_COLLECTIONS; i--)
        if (has_form(owners[i], COUNTER_OWN_GEN) && owners[i + 1])
            values[i] += values[i + 1];
}

// Says whether a total has begun again, and keeps the latest of each in `totals`.
static bool starts_afresh(const struct counter_sample *sample, double *totals)
{
    bool fell = false;
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        fell |= counter_kinds[i].is_total && sample->values[i] < totals[i] / 2;
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        totals[i] = !isnan(sample->values[i]) ? sample->values[i] : fell ? 0 : totals[i];
    return fell;
}

// A service that leaks gets restarted, and the fall in its memory would pass for a collection.
static void keep_longest_life(struct counter_log *log)
{
    counter_sample_vec *samples = &log->samples;
    double totals[COUNTER_COUNT] = {0};
    size_t lives = 0, longest = 0, length = 0;
    for (size_t first = 0, i = 0; i <= samples->count; i++) {
        if (i < samples->count && !starts_afresh(&samples->items[i], totals))
            continue;
        if (i - first >= length) {
            longest = first;
            length = i - first;
        }
        first = i;
        lives++;
    }
    if (lives == 1)
        return;
    vec_push(&log->notes,
             arena_printf(&log->arena,
                          "The process was restarted within the log. This is about the longest of "
                          "its %zu runs, samples %zu to %zu.",
                          lives, longest + 1, longest + length));
    memmove(samples->items, samples->items + longest, length * sizeof *samples->items);
    samples->count = length;
}

struct error *counter_series_build(struct counter_readings *readings, const char *process,
                                   struct counter_log *log)
{
    const char *instance = NULL;
    const struct counter_source *owners[COUNTER_COUNT] = {0};
    TRY(parse_values(readings, log));
    if (readings->ends_in_cell)
        drop_cut_value(readings, log);
    TRY(parse_times(readings, log));
    vec_sort(&readings->list, compare_readings);
    TRY(choose_instance(readings, process, log, &instance));
    choose_owners(readings, instance, owners);
    group_samples(readings, instance, owners, &log->samples);
    spread_equal_times(&log->samples);
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        if (owners[i] && (owners[i]->is_increment || has_form(owners[i], COUNTER_PER_SECOND)))
            accumulate(&log->samples, owners[i]);
    keep_longest_life(log);
    double origin = log->samples.items[0].seconds;
    vec_each (sample, &log->samples) {
        sample->seconds -= origin;
        derive(sample->values, owners);
    }
    if (log->samples.count > 1 && !vec_last(&log->samples)->seconds)
        return error_remedy(error_new("all its samples have the same time"),
                            "use the original file: a spreadsheet may have dropped the seconds");
    return NULL;
}
