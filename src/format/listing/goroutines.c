// Go's goroutine dumps: those of a panic, of SIGQUIT, of runtime.Stack and of pprof's debug=2.
#include <string.h>

#include "base/strings.h"
#include "format/listing/reader.h"

enum {
    FAILURE_LINES = 20 // from the message to the first goroutine
};

// These words are too common in logs to mean anything unless a goroutine soon follows.
static void read_failure(struct reader *reader, struct record *record)
{
    bool counts = record->more_count <= FAILURE_LINES && !string_starts(record->text, "SIGQUIT");
    reader->go_failure = counts ? reader_string(reader, span_of(record->text)) : NULL;
}

static bool header_continues(const char *text, const char *next)
{
    (void)next;
    return !strchr(text, ']');
}

// A goroutine has no name, so its state stands for one: "chan receive, 12 minutes".
static void read_header(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, header_continues), *state = strchr(text, '[');
    uint64_t number = 0;
    scan(text, "goroutine %d", &number);
    struct identity who = {.number = {number ? KEY_NUMBER : KEY_NONE, number}};
    if (!number) // each thread's own stack
        who.label = "#0";
    if (state)
        who.name = reader_string(reader, span_until(state + 1, "]"));
    struct entry *entry = reader_begin(reader, TOOL_GO, who);
    if (who.name && number)
        entry->thread.state = string_starts(who.name, "runn") ? LISTING_RUNNING : LISTING_SLEEPING;
    if (reader->go_failure)
        reader_crash(reader,
                     (struct listing_crash){.name = "A fatal error", .reason = reader->go_failure},
                     who.number);
}

static bool is_reading(const struct reader *reader)
{
    return reader->open && reader->current.tool == TOOL_GO;
}

// Where the arguments of "net/http.(*conn).serve(0xc0001a2000, {0x7a1b40, 0x3})" begin, or NULL.
static const char *find_arguments(const char *text)
{
    const char *end = span_until(text, " ").end;
    for (const char *at = text; (at = memchr(at, '(', (size_t)(end - at))); at++)
        if (at > text && at[-1] != '.')
            return memchr(text, '.', (size_t)(at - text)) || string_starts(text, "panic(") ? at
                                                                                           : NULL;
    return NULL;
}

static bool is_call(const char *text)
{
    const char *arguments = is_word(*text) ? find_arguments(text) : NULL;
    return arguments && (!arguments[1] || strchr(")0{._", arguments[1]));
}

static bool call_continues(const char *text, const char *next)
{
    (void)next;
    return is_unclosed(text, "()");
}

static void read_frame(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, call_continues), *arguments = find_arguments(text);
    if (!arguments || !is_reading(reader))
        return;
    struct frame frame = {.function = reader_string(reader, (struct span){text, arguments})};
    if (string_equal(frame.function, "panic"))
        frame.function = reader_string(reader, span_of("runtime.gopanic"));
    if (record->more_count && scan_find(record->more[0], ":%d", NULL))
        reader_set_source(reader, &frame, span_of(record->more[0]));
    // A ? after an argument means that it may be out of date.
    uint64_t address;
    if (string_ends(frame.function, "sync.(*Mutex).lockSlow") &&
        scan(arguments, "(%x)", &address)) {
        reader->current.thread.wait.kind = WAIT_MUTEX;
        reader->current.thread.wait.address = address;
    }
    reader_add(reader, frame, 0);
}

static void read_creator(struct reader *reader, struct record *record)
{
    (void)record;
    if (!is_reading(reader))
        return;
    reader->current.thread.stack.end = STACK_END_COMPLETE;
    reader_end(reader);
}

const struct rule goroutine_rules[] = {
    {"goroutine %d [", read_header, MODE_GO, .unmistakable = true},
    {"goroutine %d gp=", read_header, MODE_GO, .unmistakable = true},
    {"panic: ", read_failure, .enters = MODE_SAME},
    {"fatal error: ", read_failure, .enters = MODE_SAME},
    {"SIGQUIT: quit", read_failure, .enters = MODE_SAME},
    {"created by ", read_creator, .only_in = MODE_GO},
    {"%w", read_frame, .only_in = MODE_GO, .check = is_call},
    {0},
};
