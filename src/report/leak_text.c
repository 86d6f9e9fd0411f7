#include <math.h>
#include <string.h>

#include "base/strings.h"
#include "report/heap.h"
#include "report/leak.h"

enum {
    WIDTH = 100
};

static void heading(struct text *text, const char *title)
{
    text_styled(text, TEXT_STRONG, "\n%s\n", title);
}

// Indented, and broken between words.
static void paragraph(struct text *text, const char *content)
{
    while (*content) {
        size_t length = strcspn(content, " ");
        for (size_t next; content[length]; length = next) {
            next = length + 1 + strcspn(content + length + 1, " ");
            if (next > WIDTH - 2)
                break;
        }
        text_print(text, "  %.*s\n", (int)length, content);
        content += length + (content[length] == ' ');
    }
}

static void section(struct text *text, const char *title, const char *content)
{
    if (!content)
        return;
    heading(text, title);
    paragraph(text, content);
}

static void write_conditions(struct text *text, const struct leak *leak)
{
    heading(text, "Conditions");
    text_print(text, "  %s%s%s\n", leak->subject, leak->runtime ? "; " : "",
               leak->runtime ? leak->runtime : "");
    text_print(text, "  %zu sample%s", leak->samples, plural(leak->samples));
    if (leak->timed)
        text_print(text, " in %.1f s", leak->span);
    text_print(text, ": %s\n", leak->method);
    if (leak->watched && leak->paused_ns)
        text_print(text, "  paused for %s in all, %s at most\n",
                   text_duration(leak->paused_ns).string,
                   text_duration(leak->longest_pause_ns).string);
    vec_each (note, &leak->notes)
        text_print(text, "  note: %s\n", *note);
}

static bool is_worth_a_row(const struct leak *leak, enum leak_metric metric)
{
    const struct leak_series *series = &leak->series[metric];
    vec_each (reason, &leak->reasons)
        if (reason->metric == metric)
            return series->points.count;
    bool second_view = metric >= METRIC_MAPPED && metric <= METRIC_STACKS &&
                       (metric == METRIC_STACKS || leak->series[METRIC_USED].points.count);
    return !second_view && (series_last(series) != 0 || series_change(series) != 0);
}

static void write_observations(struct text *text, const struct leak *leak)
{
    heading(text, "Observations");
    text_styled(text, TEXT_FAINT, "  %-32s %10s %10s %10s  %s\n", "", "first", "last", "change",
                "trend");
    for (enum leak_metric metric = 0; metric < METRIC_COUNT; metric++) {
        if (!is_worth_a_row(leak, metric))
            continue;
        const struct leak_series *series = &leak->series[metric];
        bool in_bytes = metric_kinds[metric].in_bytes;
        text_print(text, "  %-32s %10s %10s %10s  %s\n", leak_metric_label(leak, metric),
                   heap_amount(series->points.items[0].value, in_bytes, false).string,
                   heap_amount(series_last(series), in_bytes, false).string,
                   heap_amount(series_change(series), in_bytes, true).string,
                   trend_shape_name(series->trend.shape));
    }
}

static void write_suspects(struct text *text, const struct leak *leak)
{
    if (!leak->suspects.count)
        return;
    heading(text, "Comparison of the first and last samples");
    text_styled(text, TEXT_FAINT, "  %10s %10s %10s  %s\n", "objects", "change",
                leak->history.lacks_references ? "own size" : "they hold", "type");
    vec_each (suspect, &leak->suspects)
        text_print(text, "  %10s %10s %10s  %s\n", text_count(suspect->count).string,
                   heap_amount((double)suspect->count_growth, false, true).string,
                   heap_amount((double)suspect->bytes_growth, true, true).string,
                   suspect->type.name);
    vec_each (suspect, &leak->suspects) {
        if (!suspect->path.count)
            continue;
        text_styled(text, TEXT_STRONG, "\nRoot path of %s", suspect->type.name);
        if (suspect->pattern && suspect > leak->suspects.items)
            text_print(text, " (%s)", suspect->pattern->title);
        text_print(text, "\n");
        path_text(text, &suspect->path);
    }
}

static void write_baseline(struct text *text, const struct baseline *baseline)
{
    static const char *const outcomes[] = {
        [OUTCOME_UNKNOWN] = "this run cannot tell",
        [OUTCOME_FIXED] = "fixed",
        [OUTCOME_SLOWER] = "slower, but not fixed",
        [OUTCOME_NOT_FIXED] = "not fixed",
        [OUTCOME_NEW_LEAK] = "this is a new leak",
        [OUTCOME_NO_LEAK] = "no leak was shown then, and none is now",
    };
    text_styled(text, TEXT_STRONG, "\nAgainst %s (%s): %s\n", baseline->path,
                verdict_name(baseline->verdict), outcomes[baseline->outcome]);
    vec_each (item, &baseline->items) {
        text_print(text, "  %s: %s", item->name, outcomes[item->outcome]);
        if (isfinite(item->before) && isfinite(item->now))
            text_print(text, "; %s a second before, %s now",
                       heap_amount(item->before, item->in_bytes, true).string,
                       heap_amount(item->now, item->in_bytes, true).string);
        text_print(text, "\n");
    }
}

void leak_text(struct text *text, const struct leak *leak, const struct baseline *baseline)
{
    static const char *const titles[] = {"Inconclusive", "No leak", "Managed leak", "Native leak",
                                         "Handle leak"};
    DEFER(leak_words_deinit) struct leak_words words = {0};
    leak_words_compose(leak, &words);
    enum text_style calm = leak->verdict == VERDICT_NO_LEAK ? TEXT_GOOD : TEXT_STRONG;
    text_styled(text, verdict_is_leak(leak->verdict) ? TEXT_ALARM : calm, "%s\n",
                titles[leak->verdict]);
    paragraph(text, words.reason);
    if (baseline)
        write_baseline(text, baseline);
    section(text, "Symptom", words.symptom);
    write_conditions(text, leak);
    write_observations(text, leak);
    write_suspects(text, leak);
    section(text, "Likely cause", words.cause);
    section(text, "Remedy", words.remedy);
    if (words.questions.count)
        heading(text, "Open questions");
    vec_each (question, &words.questions)
        paragraph(text, *question);
}
