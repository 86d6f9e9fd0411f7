// lldb's `bt` and `bt all`.
#include <string.h>

#include "base/strings.h"
#include "format/listing/names.h"
#include "format/listing/reader.h"

static bool header_continues(const char *text, const char *next)
{
    struct span span = span_of(text);
    bool in_quotes = false;
    for (const char *at = text; *at; at++)
        in_quotes ^= *at == '\'';
    return in_quotes || span_ends(span, ",") || span_ends(span, "=") || span_ends(span, "stop") ||
           span_ends(span, "reason") || span_ends(span, "signal") || is_unclosed(text, "()") ||
           strstr(next, " = ") || *next == '=' || *next == '(';
}

static void read_stop_reason(struct reader *reader, const char *reason, struct key thread)
{
    const char *signal = scan(reason, "signal ", NULL);
    bool first = !reader->out->crash.name;
    if (signal)
        reader_signal(reader, signal, thread);
    else if (string_starts(reason, "EXC_BAD_") || string_starts(reason, "EXC_ARITHMETIC"))
        reader_crash(reader,
                     (struct listing_crash){.name = reader_string(reader, span_until(reason, " "))},
                     thread);
    struct listing_crash *crash = &reader->out->crash;
    if (first && crash->name)
        crash->has_address = scan_find(reason, "address=%x", &crash->address) ||
                             scan_find(reason, "address: %x", &crash->address);
}

static void read_header(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, header_continues), *value;
    struct identity who = {.number.kind = KEY_NUMBER};
    uint64_t id = 0;
    scan(text, "thread #%d", &who.number.value);
    who.label = arena_printf(reader->arena, "#%u", (unsigned)who.number.value);
    if (scan_find(text, "tid = 0x%x", &id) || scan_find(text, "tid = %d", &id))
        who.id = (int64_t)id;
    if ((value = scan_find(text, "name = '", NULL)) || (value = scan_find(text, "queue = '", NULL)))
        who.name = reader_string(reader, span_until(value, "'"));
    reader_begin(reader, TOOL_LLDB, who);
    if ((value = scan_find(text, "stop reason = ", NULL)))
        read_stop_reason(reader, value, who.number);
}

static bool frame_continues(const char *text, const char *next)
{
    const char *site = strchr(text, '`');
    if (!site)
        return strchr(next, '`');
    struct span span = span_of(site);
    return is_unclosed(site, "()") || is_unclosed(site, "[]") ||
           (is_unclosed(site, "<>") && !strstr(site, "operator<")) || span_ends(span, " +") ||
           span_ends(span, " at") || scan(next, "+ %d", NULL) || scan(next, "+%$", NULL) ||
           (scan(next, "at ", NULL) && scan_find(next, ":%d", NULL)) || scan(next, "at%$", NULL) ||
           scan(next, "[opt]", NULL) || scan(next, "[inlined]", NULL);
}

// "name(arguments) + 8 at file:line [opt] [inlined]". Before version 21 an inlined frame reads
// "outer [inlined] name(arguments) at file:line".
static void read_site(struct reader *reader, struct frame *frame, const char *text)
{
    const char *inner = strstr(text, " [inlined]");
    frame->inlined = inner;
    if (inner && (inner = scan(inner, " [inlined] ", NULL)) && *inner && *inner != '[')
        text = inner;
    const char *end = text + strlen(text), *at = text;
    while (at < end && !scan(at, " + %d", NULL) && !scan(at, " at ", NULL) &&
           !(scan(at, " [", NULL) && !scan(at, " [clone", NULL))) {
        const char *next = *at == '(' ? skip_brackets(at, "()") : NULL;
        at = next ? next : name_step(at, end);
    }
    // An argument's value need not keep its brackets in pairs, so it is cut off first.
    struct span name = {text, at};
    for (const char *open = text; open < at; open = name_step(open, at)) {
        if (scan(open, "(%m=", NULL)) {
            name.end = open;
            break;
        }
    }
    if (!string_starts(text, "___lldb_unnamed_symbol")) {
        struct span bare = name_bare(name); // nothing is left of some of Swift's
        frame->function = reader_string(reader, span_size(bare) ? bare : name);
        frame->has_offset = scan(at, " + %d", &frame->offset);
    }
    const char *source = scan_find(at, " at ", NULL);
    if (source)
        reader_set_source(reader, frame, span_until(source, "["));
}

// Markdown takes the backtick after a module for markup. Returns where it was, if that shows.
static const char *lost_backtick(const char *text)
{
    const char *end = scan_find(text, ".dylib", NULL);
    if (!end && (end = scan_find(text, ".so", NULL)))
        for (const char *version; (version = scan(end, ".%d", NULL));)
            end = version;
    return end && is_word(*end) && !span_find((struct span){text, end}, " ") ? end : NULL;
}

static void read_frame(struct reader *reader, struct record *record)
{
    uint64_t numbers[2] = {0};
    const char *text = scan(record_join(record, frame_continues), "frame #%d:%_", numbers);
    const char *rest = scan(text, "0x%x%_", &numbers[1]), *site = strchr(text, '`');
    struct frame frame = {.address = numbers[1], .has_address = rest};
    if (reader->muted || (!rest && !site))
        return;
    text = rest ? rest : text;
    if (site && site >= text) {
        frame.module = reader_module(reader, (struct span){text, site});
        read_site(reader, &frame, site + 1);
    } else if ((site = lost_backtick(text))) {
        frame.module = reader_module(reader, (struct span){text, site});
        read_site(reader, &frame, site);
    } else {
        frame.module = reader_module(reader, span_of(text));
    }
    if (frame.module && !reader->out->os && string_starts(frame.module, "libc.so"))
        reader->out->os = LISTING_LINUX;
    reader_ensure_numbered(reader, TOOL_LLDB, numbers[0]);
    reader_add(reader, frame, 0);
    pthread_read_frame(reader, text);
}

static void read_prompt(struct reader *reader, struct record *record)
{
    const char *command = skip_blanks(record->text + strlen("(lldb)"));
    reader_prompt(reader, command);
    reader->muted = scan(command, "f ", NULL) || scan(command, "frame ", NULL) ||
                    scan(command, "up", NULL) || scan(command, "down", NULL);
    if (scan(command, "c%$", NULL) || strstr(command, "continue") || strstr(command, "attach"))
        reader_resume(reader);
}

const struct rule lldb_rules[] = {
    {"frame #%d:", read_frame, .enters = MODE_LLDB},
    {"thread #%d%$", read_header, .enters = MODE_LLDB},
    {"thread #%d, ", read_header, .enters = MODE_LLDB},
    {"thread #%d,%$", read_header, .enters = MODE_LLDB},
    {"thread #%d: tid", read_header, .enters = MODE_LLDB},
    {"(lldb)", read_prompt, MODE_LLDB, .unmistakable = true},
    {0},
};
