#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "report/counters.h"

enum {
    FIGURES_WIDTH = 21 + 11 + 13 + 2, // what precedes a sparkline
};

static struct quantity describe(enum counter counter, double value)
{
    struct quantity text = {"-"};
    if (!(value >= 0 && value < 0x1p62))
        return text;
    switch (counter_kinds[counter].unit) {
    case COUNTER_IN_BYTES:
        return text_bytes((uint64_t)value);
    case COUNTER_IN_ITEMS:
        return text_count((uint64_t)llround(value));
    case COUNTER_IN_SECONDS:
        return text_duration((uint64_t)fmin(value * 1e9, 0x1p62));
    case COUNTER_IN_RATIO:
        snprintf(text.string, sizeof text.string, "%.1f%%", fmin(value, 1) * 100);
    }
    return text;
}

void counters_write_line(struct counters_report *report)
{
    static const struct {
        enum counter counter;
        const char *title;
    } columns[] = {
        {COUNTER_WORKING_SET, "WORKING"},
        {COUNTER_PRIVATE, "PRIVATE"},
        {COUNTER_THREADS, "THREADS"},
        {COUNTER_DESCRIPTORS, "FDS"},
        {COUNTER_COMMITTED, "COMMITTED"},
        {COUNTER_HEAP, "HEAP"},
        {COUNTER_GEN0, "GEN0"},
        {COUNTER_GEN1, "GEN1"},
        {COUNTER_GEN2, "GEN2"},
        {COUNTER_LOH, "LOH"},
        {COUNTER_POH, "POH"},
        {COUNTER_ALLOCATED, "ALLOCATED"},
        {COUNTER_GEN0_COLLECTIONS, "GCS"},
        {COUNTER_GEN2_COLLECTIONS, "FULL-GCS"},
        {COUNTER_PAUSE, "PAUSED"},
    };
    size_t count = 0;
    while (count < COUNT_OF(columns) &&
           (report->has_runtime || columns[count].counter < COUNTER_FIRST_OF_RUNTIME))
        count++;
    if (!report->lines_drawn++) {
        text_print(report->text, "%7s", "SECONDS");
        for (size_t i = 0; i < count; i++)
            text_print(report->text, " %9s", columns[i].title);
        text_print(report->text, "\n");
    }
    const struct counter_sample *sample = &report->history[report->count - 1];
    text_print(report->text, "%7.1f", sample->seconds);
    for (size_t i = 0; i < count; i++)
        text_print(report->text, " %9s",
                   describe(columns[i].counter, sample->values[columns[i].counter]).string);
    text_print(report->text, "\n");
}

static double rate_at(const struct counter_sample *history, size_t index, enum counter counter)
{
    if (!index)
        return NAN;
    const struct counter_sample *now = &history[index], *before = now - 1;
    return (now->values[counter] - before->values[counter]) / (now->seconds - before->seconds);
}

// A total is drawn as its rate. A level's scale spans a tenth of it at least, so that noise does
// not look like growth.
static void draw_sparkline(const struct counters_report *report, enum counter counter)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    bool is_total = counter_kinds[counter].is_total;
    size_t width = MIN(report->count, report->columns - MIN(report->columns, FIGURES_WIDTH + 1));
    double points[COUNTERS_HISTORY], least = is_total ? 0 : INFINITY, most = 0;
    for (size_t i = 0; i < width; i++) {
        size_t index = report->count - width + i;
        points[i] = is_total ? rate_at(report->history, index, counter)
                             : report->history[index].values[counter];
        least = fmin(least, points[i]);
        most = fmax(most, points[i]);
    }
    double full = counter_kinds[counter].unit == COUNTER_IN_RATIO ? 1 : most;
    double span = fmax(fmax(most - least, full / 10), 1e-9);
    for (size_t i = 0; i < width; i++) {
        double height = (points[i] - least) / span;
        text_styled(report->text, TEXT_GOOD, "%s",
                    height >= 0 && height <= 1 ? bars[lround(height * 7)] : " ");
    }
}

// For a total its rate, and for a level its change over the history.
static void draw_trend(const struct counters_report *report, enum counter counter)
{
    size_t last = report->count - 1;
    char trend[48] = "";
    double rate = rate_at(report->history, last, counter);
    double change = report->history[last].values[counter] - report->history[0].values[counter];
    if (counter_kinds[counter].is_total && rate > 0)
        snprintf(trend, sizeof trend, "%s/s", describe(counter, rate).string);
    else if (!counter_kinds[counter].is_total && fabs(change) > 0)
        snprintf(trend, sizeof trend, "%c%s", change < 0 ? '-' : '+',
                 describe(counter, fabs(change)).string);
    text_styled(report->text, TEXT_FAINT, "%13s  ", trend);
}

static void end_line(struct counters_report *report)
{
    fputs("\033[K\n", report->text->stream);
    report->lines_drawn++;
}

// The terminal's modes are left alone, so nothing needs restoring however we end.
void counters_draw_screen(struct counters_report *report)
{
    if (report->lines_drawn)
        fprintf(report->text->stream, "\r\033[%uA", report->lines_drawn);
    report->lines_drawn = 0;
    const struct counter_sample *sample = &report->history[report->count - 1];
    text_styled(report->text, TEXT_STRONG, "%.24s (%" PRId64 ")", report->name, report->pid);
    text_styled(report->text, TEXT_FAINT, "  %.0f s, Ctrl-C stops", sample->seconds);
    end_line(report);
    enum counter end = report->has_runtime ? COUNTER_COUNT : COUNTER_FIRST_OF_RUNTIME;
    for (enum counter i = 0; i < end && report->lines_drawn + 1 < report->rows; i++) {
        text_print(report->text, "%-21s%11s", counter_kinds[i].label,
                   describe(i, sample->values[i]).string);
        if (report->columns > FIGURES_WIDTH) {
            draw_trend(report, i);
            draw_sparkline(report, i);
        }
        end_line(report);
    }
    fputs("\033[J", report->text->stream);
}
