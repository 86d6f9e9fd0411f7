#include "report/counters.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/inert.h"
#include "base/strings.h"

static struct quantity time_of(const struct counters_report *report,
                               const struct counter_sample *sample)
{
    int64_t ms = report->began_ms + llround(sample->seconds * 1000);
    time_t whole = ms / 1000;
    struct tm utc;
    struct quantity text;
    size_t length = strftime(text.string, sizeof text.string, "%FT%T", gmtime_r(&whole, &utc));
    snprintf(text.string + length, sizeof text.string - length, ".%03dZ", (int)(ms % 1000));
    return text;
}

static bool is_whole(enum counter counter)
{
    enum counter_unit unit = counter_kinds[counter].unit;
    return unit == COUNTER_IN_BYTES || unit == COUNTER_IN_ITEMS;
}

static void print_value(FILE *stream, enum counter counter, double value)
{
    fprintf(stream, "%.*f", is_whole(counter) ? 0 : 6, value);
}

// Quoting is not enough: a spreadsheet may split by another separator, and runs what follows.
static void print_inert_cell(FILE *stream, const char *text)
{
    for (const char *at = text; *at; at++) {
        bool is_safe = isalnum((unsigned char)*at) || (at > text && strchr(".-", *at));
        fputc(is_safe ? *at : '_', stream);
    }
}

static void write_csv_heading(FILE *stream)
{
    fputs("time,pid,name", stream);
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        fprintf(stream, ",%s", counter_kinds[i].name);
    fputc('\n', stream);
}

static void write_csv_row(const struct counters_report *report, const struct counter_sample *sample)
{
    FILE *stream = report->text->stream;
    fprintf(stream, "%s,%" PRId64 ",", time_of(report, sample).string, report->pid);
    print_inert_cell(stream, report->name);
    for (enum counter i = 0; i < COUNTER_COUNT; i++) {
        fputc(',', stream);
        if (!isnan(sample->values[i]))
            print_value(stream, i, sample->values[i]);
    }
    fputc('\n', stream);
}

static void write_json_sample(struct counters_report *report, const struct counter_sample *sample)
{
    struct json *json = &report->json;
    json_begin_object(json, NULL);
    json_string(json, "time", time_of(report, sample).string);
    json_double(json, "seconds", sample->seconds);
    for (enum counter i = 0; i < COUNTER_COUNT; i++) {
        double value = sample->values[i];
        if (is_whole(i) && fabs(value) < 0x1p62)
            json_int(json, counter_kinds[i].name, llround(value));
        else
            json_double(json, counter_kinds[i].name, value);
    }
    json_end_object(json);
}

static void print_label_value(FILE *stream, const char *text)
{
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        uint32_t code;
        length = utf8_decode(text, left, &code);
        if (!length || code == '\t' || inert_is_control(code)) {
            fputs(*text == '\n' ? "\\n" : "?", stream);
            length = MAX(length, 1);
        } else {
            fprintf(stream, "%s%.*s", code == '"' || code == '\\' ? "\\" : "", (int)length, text);
        }
    }
}

static void write_prometheus(const struct counters_report *report,
                             const struct counter_sample *sample)
{
    FILE *stream = report->text->stream;
    for (enum counter i = 0; i < COUNTER_COUNT; i++) {
        const struct counter_kind *kind = &counter_kinds[i];
        if (isnan(sample->values[i]))
            continue;
        fprintf(stream, "# HELP hindcast_%s %s%s\n", kind->name, kind->label,
                kind->is_total && i >= COUNTER_FIRST_OF_RUNTIME ? " since sampling began" : "");
        fprintf(stream, "# TYPE hindcast_%s %s\n", kind->name,
                kind->is_total ? "counter" : "gauge");
        fprintf(stream, "hindcast_%s{pid=\"%" PRId64 "\",name=\"", kind->name, report->pid);
        print_label_value(stream, report->name);
        fputs("\"} ", stream);
        print_value(stream, i, sample->values[i]);
        fputc('\n', stream);
    }
}

void counters_report_begin(struct counters_report *report)
{
    if (report->format == COUNTERS_CSV)
        write_csv_heading(report->text->stream);
    if (report->format != COUNTERS_JSON)
        return;
    report->json = json_begin_document(report->text->stream);
    json_int(&report->json, "pid", report->pid);
    json_string(&report->json, "name", report->name);
    json_begin_array(&report->json, "samples");
}

void counters_report_add(struct counters_report *report, const struct counter_sample *sample)
{
    if (report->count == COUNTERS_HISTORY)
        memmove(report->history, report->history + 1, --report->count * sizeof *sample);
    report->history[report->count++] = *sample;
    switch (report->format) {
    case COUNTERS_TABLE:
        counters_write_line(report);
        break;
    case COUNTERS_SCREEN:
        counters_draw_screen(report);
        break;
    case COUNTERS_CSV:
        write_csv_row(report, sample);
        break;
    case COUNTERS_JSON:
        write_json_sample(report, sample);
        break;
    case COUNTERS_PROMETHEUS:
        break;
    }
}

void counters_report_end(struct counters_report *report, bool exited)
{
    if (report->format == COUNTERS_PROMETHEUS && report->count)
        write_prometheus(report, &report->history[report->count - 1]);
    if (report->format != COUNTERS_JSON)
        return;
    json_end_array(&report->json);
    json_bool(&report->json, "exited", exited);
    json_end_document(&report->json);
}
