// elfutils' eu-stack, and the stacks that systemd-coredump logs with the same library.
#include <string.h>

#include "format/listing/names.h"
#include "format/listing/reader.h"

static void read_process(struct reader *reader, struct record *record)
{
    uint64_t pid = 0;
    scan(record->text, "PID %d", &pid);
    reader_next_process(reader);
    reader->pid = (int64_t)pid;
}

static void read_header(struct reader *reader, struct record *record)
{
    uint64_t id = 0;
    scan(record->text + strcspn(record->text, "0123456789"), "%d", &id);
    reader_begin(reader, TOOL_EU_STACK, (struct identity){.id = (int64_t)id})->keep_if_empty = true;
}

static bool is_source_line(const char *text)
{
    struct span word = span_until(text, " ");
    return !*word.end && scan_find(text, ":%d%$", NULL);
}

static bool frame_continues(const char *text, const char *next)
{
    if (is_unclosed(text, "()") || is_unclosed(text, "<>") || span_ends(span_of(text), " -") ||
        scan(next, "- /", NULL) || scan(next, "-%$", NULL))
        return !strstr(text, "operator<") || *next == '-';
    // Only a name is wanted, which prose is not.
    const char *end = next + strlen(next), *at = next;
    while (at < end && *at != ' ')
        at = name_step(at, end);
    return (scan(text, "#%d %x%$", NULL) || scan(text, "#%d %x - 1%$", NULL)) && *next != '[' &&
           !is_source_line(next) && (at == end || scan(at, " -", NULL));
}

void eu_stack_read_frame(struct reader *reader, struct record *record)
{
    uint64_t numbers[2] = {0};
    const char *text = scan(record_join(record, frame_continues), "#%d %x", numbers), *rest;
    struct frame frame = {.address = numbers[1], .has_address = true};
    if ((rest = scan(text, " - 1", NULL)) && !is_word(*rest)) // -a marks return addresses
        text = rest;
    struct span name = span_of(text);
    const char *last = strrchr(text, '(');
    if ((rest = strstr(text, " - "))) {
        name.end = rest;
        struct span path = span_of(rest + 3);
        if (span_ends(path, " (deleted)"))
            path.end -= strlen(" (deleted)");
        frame.module = reader_module(reader, path);
    } else if (last && last[-1] == ' ' &&
               (scan(last, "(%w + %x)%$", NULL) || scan(last, "(%m)%$", NULL) ||
                scan(last, "(n/a)", NULL))) {
        name.end = last;
        if (!scan(last, "(n/a", NULL))
            frame.module = reader_module(reader, span_until(last + 1, " )"));
    }
    if (!scan(text, " n/a", NULL))
        frame.function = reader_string(reader, name_bare(name));
    for (size_t i = 0; i < MIN(record->more_count, 2); i++)
        if (is_source_line(record->more[i]))
            reader_set_source(reader, &frame, span_of(record->more[i]));

    reader_ensure_numbered(reader, TOOL_EU_STACK, numbers[0]);
    // -i repeats the address for each inlined function. Recursion repeats the name too.
    struct frame *inner = reader->frames.count ? vec_last(&reader->frames) : NULL;
    if (inner && inner->address == frame.address && inner->function != frame.function)
        inner->inlined = true;
    if (frame.module && !reader->out->cpu)
        reader->out->cpu = strstr(text, "x86_64")    ? CPU_X86_64
                           : strstr(text, "aarch64") ? CPU_AARCH64
                                                     : CPU_UNKNOWN;
    reader_add(reader, frame, 0);
}

// Standard error is not buffered, so only the thread that the message names is meant.
static void read_complaint(struct reader *reader, struct record *record)
{
    uint64_t id;
    if (reader->open && scan_find(record->text, "tid %d", &id) &&
        id == (uint64_t)reader->current.who.id)
        reader->current.thread.stack.end =
            strstr(record->text, "shown max") ? STACK_END_TOO_DEEP : STACK_END_LOST;
}

const struct rule eu_stack_rules[] = {
    {"PID %d - process", read_process, MODE_EU_STACK, .unmistakable = true},
    {"PID %d - core", read_process, MODE_EU_STACK, .unmistakable = true},
    {"TID %d:%$", read_header, .enters = MODE_EU_STACK},
    {"Stack trace of thread %d:", read_header, MODE_EU_STACK, .unmistakable = true},
    {"eu-stack: ", read_complaint, .only_in = MODE_EU_STACK},
    {"/usr/bin/eu-stack: ", read_complaint, .only_in = MODE_EU_STACK},
    {0},
};
