#include "report/trace_info.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/strings.h"

enum {
    MOST_LISTED = 40,
    LINE_WIDTH = 96,
    NS_PER_SECOND = 1000000000,
};

static struct quantity utc(uint64_t ns)
{
    struct quantity out;
    time_t seconds = (time_t)(ns / NS_PER_SECOND);
    struct tm parts;
    size_t length = strftime(out.string, sizeof out.string, "%FT%T", gmtime_r(&seconds, &parts));
    snprintf(out.string + length, sizeof out.string - length, ".%03uZ",
             (unsigned)(ns % NS_PER_SECOND / 1000000));
    return out;
}

static void heading(struct text *text, const char *name)
{
    text_styled(text, TEXT_STRONG, "%-11s", name);
}

static void line(struct text *text, const char *name, const char *value)
{
    heading(text, name);
    text_print(text, "%s\n", value ? value : "unknown");
}

static void print_words(struct text *text, const string_vec *words, int indent)
{
    size_t column = indent;
    vec_each (word, words) {
        if (column > (size_t)indent && column + strlen(*word) > LINE_WIDTH)
            text_print(text, "\n%*s", (int)(column = indent), "");
        text_print(text, "%s%s", column > (size_t)indent ? " " : "", *word);
        column += strlen(*word) + 1;
    }
    text_print(text, "%s\n", words->count ? "" : "none");
}

// Whether item `index` of a list is printed; says so once when the rest is not.
static bool is_listed(struct text *text, size_t index, size_t count, bool all)
{
    if (!all && index == MOST_LISTED)
        text_styled(text, TEXT_FAINT, "  ... and %zu more (--all lists them)\n", count - index);
    return all || index < MOST_LISTED;
}

static void print_overview(struct text *text, const struct trace_summary *summary)
{
    line(text, "Command", summary->command);
    heading(text, "Process");
    text_print(text, "%" PRId64 " (%s), in %s\n", summary->pid, summary->mode ? summary->mode : "?",
               summary->folder ? summary->folder : "?");
    heading(text, "Recorded");
    text_print(text, "%s to %s (%s)\n", utc(summary->start_ns).string, utc(summary->end_ns).string,
               text_duration(summary->end_ns - summary->start_ns).string);
    heading(text, "Positions");
    text_print(text, "%" PRIX64 ":0 to %" PRIX64 ":0\n", summary->first_sequence,
               summary->last_sequence);
    heading(text, "End");
    if (summary->program_ended)
        text_print(text, "the program ended with status %d\n", summary->status);
    else
        text_print(text, "%s\n",
                   summary->cut_off ? "cut off; whole up to its last chunk" : summary->end);
    heading(text, "Size");
    text_print(text, "%s: %s system call%s, %s signal%s, %s thread switch%s\n",
               text_bytes(summary->size).string, text_count(summary->calls).string,
               plural(summary->calls), text_count(summary->signals).string,
               plural(summary->signals), text_count(summary->switches).string,
               summary->switches == 1 ? "" : "es");
    line(text, "Kernel", summary->kernel);
    line(text, "Processor", summary->processor);
    heading(text, "CPU needs");
    print_words(text, &summary->features, 11);
    if (summary->missing_features.count) {
        text_styled(text, TEXT_ALARM, "%-11s", "Lacks here");
        print_words(text, &summary->missing_features, 11);
    }
}

static void print_marks(struct text *text, const struct trace_summary *summary, bool all)
{
    if (summary->marks.count)
        text_styled(text, TEXT_STRONG, "\nMarks (%zu)\n", summary->marks.count);
    for (size_t i = 0; i < summary->marks.count && is_listed(text, i, summary->marks.count, all);
         i++) {
        const struct summary_mark *mark = &summary->marks.items[i];
        text_print(text, "  %10" PRIX64 ":0  %s  %s\n", mark->sequence, utc(mark->time_ns).string,
                   mark->label);
    }
}

void trace_info_text(struct text *text, const struct trace_summary *summary, bool all)
{
    print_overview(text, summary);
    print_marks(text, summary, all);
    text_styled(text, TEXT_STRONG, "\nThreads (%zu)\n", summary->threads.count);
    for (size_t i = 0;
         i < summary->threads.count && is_listed(text, i, summary->threads.count, all); i++)
        text_print(text, "  %-8" PRId64 " %s\n", summary->threads.items[i].id,
                   summary->threads.items[i].name);
    text_styled(text, TEXT_STRONG, "\nModules (%zu)\n", summary->modules.count);
    for (size_t i = 0;
         i < summary->modules.count && is_listed(text, i, summary->modules.count, all); i++)
        text_print(text, "  0x%012" PRIx64 "  %s\n", summary->modules.items[i].address,
                   summary->modules.items[i].path);

    text_styled(text, TEXT_STRONG, "\nPrivate data\n");
    text_print(text,
               "The trace holds the program's memory and all that it read, from the network "
               "too.\n\nFiles read (%zu)\n",
               summary->files_read.count);
    for (size_t i = 0;
         i < summary->files_read.count && is_listed(text, i, summary->files_read.count, all); i++)
        text_print(text, "  %s\n", summary->files_read.items[i]);
    text_print(text, "\nEnvironment variables, whose values are in the trace (%zu)\n  ",
               summary->variables.count);
    print_words(text, &summary->variables, 2);
}

static void write_position(struct json *json, const char *key, uint64_t sequence)
{
    char position[24];
    snprintf(position, sizeof position, "%" PRIX64 ":0", sequence);
    json_string(json, key, position);
}

static void write_lists(struct json *json, const struct trace_summary *summary)
{
    json_begin_array(json, "threads");
    vec_each (thread, &summary->threads) {
        json_begin_object(json, NULL);
        json_int(json, "id", thread->id);
        json_string(json, "name", thread->name);
        json_end_object(json);
    }
    json_end_array(json);
    json_begin_array(json, "modules");
    vec_each (module, &summary->modules) {
        json_begin_object(json, NULL);
        json_string(json, "path", module->path);
        json_address(json, "address", module->address);
        json_end_object(json);
    }
    json_end_array(json);
    json_begin_array(json, "marks");
    vec_each (mark, &summary->marks) {
        json_begin_object(json, NULL);
        json_string(json, "label", mark->label);
        write_position(json, "position", mark->sequence);
        json_string(json, "time", utc(mark->time_ns).string);
        json_end_object(json);
    }
    json_end_array(json);
    json_strings(json, "cpu_features", &summary->features);
    json_strings(json, "missing_cpu_features", &summary->missing_features);
    json_strings(json, "files_read", &summary->files_read);
    json_strings(json, "environment_variables", &summary->variables);
}

void trace_info_json(struct json *json, const struct trace_summary *summary)
{
    json_string(json, "command", summary->command);
    json_string(json, "program", summary->program);
    json_int(json, "pid", summary->pid);
    json_string(json, "mode", summary->mode);
    json_string(json, "start_time", utc(summary->start_ns).string);
    json_string(json, "end_time", utc(summary->end_ns).string);
    json_uint(json, "duration_ns", summary->end_ns - summary->start_ns);
    write_position(json, "first_position", summary->first_sequence);
    write_position(json, "last_position", summary->last_sequence);
    json_string(json, "end", summary->end);
    json_bool(json, "cut_off", summary->cut_off);
    if (summary->program_ended)
        json_int(json, "status", summary->status);
    else
        json_null(json, "status");
    json_uint(json, "bytes", summary->size);
    json_uint(json, "system_calls", summary->calls);
    json_uint(json, "signals", summary->signals);
    json_uint(json, "thread_switches", summary->switches);
    json_string(json, "kernel", summary->kernel);
    json_string(json, "processor", summary->processor);
    write_lists(json, summary);
}
