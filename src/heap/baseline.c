#include "heap/baseline.h"

#include <cjson/cJSON.h>
#include <math.h>

#include "base/decode.h"
#include "base/strings.h"

enum {
    LARGEST_REPORT_MB = 256
};

DEFINE_SCOPED(cJSON_Delete, cJSON *)

void baseline_deinit(struct baseline *baseline)
{
    vec_deinit(&baseline->items);
    arena_deinit(&baseline->arena);
}

static const cJSON *member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static void add_item(struct baseline *baseline, const cJSON *name, const cJSON *rate, bool is_type)
{
    if (cJSON_IsString(name))
        vec_push(&baseline->items, (struct baseline_item){
                                       .name = arena_strdup(&baseline->arena, name->valuestring),
                                       .is_type = is_type,
                                       .before = cJSON_IsNumber(rate) ? rate->valuedouble : NAN,
                                   });
}

static bool read_verdict(const cJSON *report, enum leak_verdict *out)
{
    const char *name = cJSON_GetStringValue(member(report, "verdict"));
    for (*out = 0; *out <= VERDICT_HANDLE_LEAK; ++*out)
        if (string_equal(name, verdict_name(*out)))
            return true;
    return false;
}

struct error *baseline_read(const char *path, struct baseline *out)
{
    static const char remedy[] = "make one with `hindcast leak TARGET --json -o FILE`";
    DEFER(buffer_deinit) struct buffer text = {0};
    TRY(error_remedy(error_wrap(decode_file(path, LARGEST_REPORT_MB, &text), "--baseline"),
                     remedy));
    SCOPED(cJSON_Delete) cJSON *report = cJSON_Parse(buffer_text(&text));
    if (!read_verdict(report, &out->verdict))
        return error_remedy(error_new("--baseline: %s is not a whole JSON report of a leak", path),
                            remedy);
    out->path = path;
    const cJSON *item;
    cJSON_ArrayForEach(item, member(report, "suspects"))
        add_item(out, member(item, "type"), member(item, "count_per_second"), true);
    cJSON_ArrayForEach(item,
                       member(report, "observations")) if (cJSON_IsTrue(member(item, "leaks")))
        add_item(out, member(item, "name"), member(item, "per_second"), false);
    return NULL;
}

static enum outcome judge(const struct leak *leak, const struct baseline_item *item, bool grows)
{
    if (grows && verdict_is_leak(leak->verdict))
        return item->now < item->before / 2 ? OUTCOME_SLOWER : OUTCOME_NOT_FIXED;
    return leak->verdict == VERDICT_INCONCLUSIVE ? OUTCOME_UNKNOWN : OUTCOME_FIXED;
}

static void compare_type(const struct leak *leak, struct baseline_item *item)
{
    const struct history *history = &leak->history;
    if (!history->samples.count)
        return;
    double growth = 0;
    for (uint32_t type = 0; type < history->types.count; type++)
        if (string_equal(history->types.items[type].name, item->name))
            growth = (double)sample_type(vec_last(&history->samples), type).count -
                     (double)sample_type(history->samples.items, type).count;
    item->now = leak->timed ? leak_rate(leak, growth) : NAN;
    bool grows = false;
    vec_each (suspect, &leak->suspects)
        grows |= string_equal(suspect->type.name, item->name);
    item->outcome = judge(leak, item, grows);
}

static void compare_series(const struct leak *leak, struct baseline_item *item)
{
    for (enum leak_metric metric = 0; metric < METRIC_COUNT; metric++) {
        const struct leak_series *series = &leak->series[metric];
        if (!string_equal(metric_kinds[metric].name, item->name))
            continue;
        item->name = metric_kinds[metric].label;
        item->in_bytes = metric_kinds[metric].in_bytes;
        if (!series->points.count)
            return;
        item->now = leak->timed ? leak_rate(leak, series_change(series)) : NAN;
        item->outcome = judge(leak, item, series->trend.shape == TREND_GROWING);
        return;
    }
}

void baseline_compare(struct baseline *baseline, const struct leak *leak)
{
    bool seen[OUTCOME_NO_LEAK + 1] = {0};
    vec_each (item, &baseline->items) {
        item->now = NAN;
        (item->is_type ? compare_type : compare_series)(leak, item);
        seen[item->outcome] = true;
    }
    if (seen[OUTCOME_NOT_FIXED] || seen[OUTCOME_SLOWER])
        baseline->outcome = seen[OUTCOME_NOT_FIXED] ? OUTCOME_NOT_FIXED : OUTCOME_SLOWER;
    else if (seen[OUTCOME_UNKNOWN] || leak->verdict == VERDICT_INCONCLUSIVE)
        baseline->outcome = OUTCOME_UNKNOWN;
    else if (verdict_is_leak(leak->verdict))
        baseline->outcome = OUTCOME_NEW_LEAK;
    else
        baseline->outcome = verdict_is_leak(baseline->verdict) ? OUTCOME_FIXED : OUTCOME_NO_LEAK;
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {"unknown",   "fixed",    "slower",
                                        "not-fixed", "new-leak", "no-leak"};
    return names[outcome];
}
