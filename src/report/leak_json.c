#include <math.h>

#include "report/heap.h"
#include "report/leak.h"

static double per_second(const struct leak *leak, double growth)
{
    return leak->timed ? leak_rate(leak, growth) : NAN;
}

static void write_suspects(struct json *json, const struct leak *leak)
{
    json_begin_array(json, "suspects");
    vec_each (suspect, &leak->suspects) {
        json_begin_object(json, NULL);
        json_string(json, "type", suspect->type.name);
        json_uint(json, "count", suspect->count);
        json_int(json, "count_growth", suspect->count_growth);
        json_int(json, "bytes_growth", suspect->bytes_growth);
        json_double(json, "count_per_second", per_second(leak, (double)suspect->count_growth));
        json_double(json, "bytes_per_second", per_second(leak, (double)suspect->bytes_growth));
        json_string(json, "pattern", suspect->pattern ? suspect->pattern->name : NULL);
        json_string(json, "remedy", suspect->pattern ? suspect->pattern->remedy : NULL);
        path_json(json, "path", &suspect->path);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_observations(struct json *json, const struct leak *leak)
{
    json_begin_array(json, "observations");
    for (enum leak_metric metric = 0; metric < METRIC_COUNT; metric++) {
        const struct leak_series *series = &leak->series[metric];
        if (!series->points.count)
            continue;
        bool leaks = false;
        vec_each (reason, &leak->reasons)
            leaks |= reason->metric == metric && reason->cause != CAUSE_OBJECTS;
        json_begin_object(json, NULL);
        json_string(json, "name", metric_kinds[metric].name);
        json_string(json, "unit", metric_kinds[metric].in_bytes ? "bytes" : "count");
        json_string(json, "trend", trend_shape_name(series->trend.shape));
        json_bool(json, "leaks", leaks && verdict_is_leak(leak->verdict));
        json_double(json, "per_second", per_second(leak, series_change(series)));
        json_begin_array(json, "values");
        vec_each (point, &series->points)
            json_int(json, NULL, llround(point->value));
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_baseline(struct json *json, const struct baseline *baseline)
{
    json_begin_object(json, "baseline");
    json_string(json, "verdict", verdict_name(baseline->verdict));
    json_string(json, "outcome", outcome_name(baseline->outcome));
    json_begin_array(json, "items");
    vec_each (item, &baseline->items) {
        json_begin_object(json, NULL);
        json_string(json, "name", item->name);
        json_double(json, "per_second_before", item->before);
        json_double(json, "per_second_now", item->now);
        json_string(json, "outcome", outcome_name(item->outcome));
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

void leak_json(struct json *json, const struct leak *leak, const struct baseline *baseline)
{
    DEFER(leak_words_deinit) struct leak_words words = {0};
    leak_words_compose(leak, &words);
    json_string(json, "verdict", verdict_name(leak->verdict));
    json_string(json, "signature", leak_signature(leak, &words.arena));
    json_string(json, "reason", words.reason);
    json_begin_array(json, "reason_codes");
    vec_each (reason, &leak->reasons)
        json_string(json, NULL, leak_cause_name(reason->cause));
    json_end_array(json);
    write_suspects(json, leak);
    json_string(json, "symptom", words.symptom);
    json_begin_object(json, "conditions");
    json_string(json, "subject", leak->subject);
    json_string(json, "runtime", leak->runtime);
    json_string(json, "method", leak->method);
    json_uint(json, "samples", leak->samples);
    json_double(json, "seconds", leak->timed ? leak->span : NAN);
    json_uint(json, "paused_ns", leak->watched ? leak->paused_ns : 0);
    json_end_object(json);
    write_observations(json, leak);
    json_string(json, "cause", words.cause);
    json_string(json, "remedy", words.remedy);
    json_strings(json, "open_questions", &words.questions);
    json_strings(json, "notes", &leak->notes);
    if (baseline)
        write_baseline(json, baseline);
    else
        json_null(json, "baseline");
}
