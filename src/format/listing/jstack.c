// HotSpot's thread dumps: jstack, jcmd Thread.print and SIGQUIT, and ThreadMXBean's form.
#include <string.h>

#include "base/strings.h"
#include "format/listing/reader.h"

// What follows the name in a header, or NULL. A name may itself hold quotes.
static const char *after_name(const char *text)
{
    static const char *const followers[] = {
        "\" #%d", "\" daemon", "\" prio=", "\" os_prio=", "\" tid=", "\" Id=", "\" - Thread t@",
    };
    const char *limit = text + strnlen(text, 1024);
    for (const char *at = text + 1; (at = memchr(at, '"', (size_t)(limit - at))); at++)
        for (size_t i = 0; i < COUNT_OF(followers); i++)
            if (scan(at, followers[i], NULL))
                return at + 1;
    return NULL;
}

static bool is_header(const char *text)
{
    return after_name(text);
}

static bool is_name_alone(const char *text)
{
    const char *end = strchr(text + 1, '"');
    return !end || scan(end, "\"%$", NULL);
}

static bool is_trailer_header(const char *text)
{
    return scan(strchr(text + 1, '"'), "\":%$", NULL);
}

static bool header_continues(const char *text, const char *next)
{
    return !strstr(text, "nid=") && strchr(next, '=');
}

static void set_state(struct reader *reader, const char *state)
{
    struct listing_thread *thread = &reader->current.thread;
    reader->blocked = string_starts(state, "BLOCKED");
    thread->wait.timed = string_starts(state, "TIMED_WAITING");
    if (reader->blocked || thread->wait.timed || string_starts(state, "WAITING"))
        thread->state = LISTING_SLEEPING;
    else if (string_starts(state, "RUNNABLE"))
        thread->state = LISTING_RUNNING;
}

static void read_header(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, header_continues), *rest = after_name(text), *value;
    if (!rest)
        return;
    struct identity who = {.name = reader_string(reader, (struct span){text + 1, rest - 1})};
    uint64_t number;
    if (scan_find(rest, "nid=0x%x", &number) || scan_find(rest, "nid=%d", &number))
        who.id = (int64_t)number;
    if (scan(rest, " #%d", &number) || scan_find(rest, "Id=%d", &number) ||
        scan_find(rest, "t@%d", &number)) {
        who.number = (struct key){KEY_NUMBER, number};
        who.label = arena_printf(reader->arena, "#%llu", (unsigned long long)number);
    }
    struct entry *entry = reader_begin(reader, TOOL_JSTACK, who);
    entry->keep_if_empty = who.id || strstr(rest, "Id=");
    uint64_t time[2] = {0}; // hundredths follow the locale's decimal mark
    if (scan_find(rest, "cpu=%d.%dms", time) || scan_find(rest, "cpu=%d,%dms", time))
        entry->thread.cpu_ns = time[0] * 1000000 + time[1] * 10000;
    if ((value = scan_find(rest, "Id=%d ", NULL)) && *value != 'R')
        set_state(reader, value);
    if ((value = scan_find(rest, "owned by \"", NULL)) && scan_find(value, "Id=%d", &number))
        entry->owner = (struct key){KEY_NUMBER, number};
}

// The deadlock trailer names threads again. They count only if the dump itself is missing.
static void read_trailer_header(struct reader *reader, struct record *record)
{
    struct identity who = {.name = reader_string(reader, span_until(record->text + 1, "\""))};
    reader_begin(reader, TOOL_JSTACK, who)->headed = false;
}

static bool is_reading(const struct reader *reader)
{
    return reader->open && reader->current.tool == TOOL_JSTACK;
}

static bool is_incomplete(const char *text, const char *next)
{
    (void)next;
    return !strchr(text, '(') || is_unclosed(text, "()");
}

static void read_state(struct reader *reader, struct record *record)
{
    if (!is_reading(reader) || reader->frames.count) { // its header is lost
        reader_end(reader);
        reader_ensure(reader, TOOL_JSTACK);
    }
    set_state(reader, skip_blanks(strchr(record->text, ':') + 1));
}

// "loader/module@version/pkg.Class.method". The slash in a lambda's class is followed by a digit.
static void read_method(struct reader *reader, struct frame *frame, struct span name)
{
    for (const char *at = name.start; at < name.end; at++) {
        if (*at == '/' && !is_digit(at[1])) {
            frame->module = reader_string(reader, span_until(name.start, "@/"));
            name.start = at + 1;
        }
    }
    frame->function = reader_string(reader, name);
}

static void read_frame(struct reader *reader, struct record *record)
{
    const char *text = scan(record_join(record, is_incomplete), "at ", NULL);
    const char *place = scan(text, "%j(", NULL);
    if (!place)
        return;
    if (!is_reading(reader)) {
        // Only a dump whose start is cut off has frames with no header.
        if (reader->entries.count || reader->past_java_start)
            return;
        reader_ensure(reader, TOOL_JSTACK);
        reader->current.lost_top = true;
    }
    struct frame frame = {0};
    read_method(reader, &frame, (struct span){text, place - 1});
    struct span source = span_until(place, ")");
    const char *slash = span_find(source, "/");
    if (slash) {
        frame.module = reader_string(reader, span_until(place, "@/"));
        source.start = slash + 1;
    }
    bool is_native = span_find(source, "Native");
    if (span_find(source, ":") || (span_find(source, ".") && !span_find(source, " ")))
        reader_set_source(reader, &frame, source);
    if (!reader->frames.count) {
        reader->in_object_wait =
            frame.function && string_starts(frame.function, "java.lang.Object.wait");
        // The JVM calls any thread in native code runnable, also one that sleeps in the kernel.
        if (is_native && reader->current.thread.state == LISTING_RUNNING)
            reader->current.thread.state = LISTING_STATE_UNKNOWN;
    }
    reader_add(reader, frame, 0);
}

static bool lock_continues(const char *text, const char *next)
{
    return !strchr(text, '@') && is_incomplete(text, next) && !strstr(text, "available>");
}

static void set_wait(struct reader *reader, enum wait_kind kind, uint64_t address, const char *text)
{
    struct wait *wait = &reader->current.thread.wait;
    const char *type = scan_find(text, "(a ", NULL);
    wait->kind = kind;
    wait->address = address;
    wait->name = type ? reader_string(reader, span_until(type, ")")) : NULL;
}

static void read_held(struct reader *reader, uint64_t address)
{
    // Object.wait gives up a monitor that is still listed. Unless told which, suspect the nearest.
    if (reader->in_object_wait && !reader->released)
        reader->released = address;
    // Old JVMs say "locked" of the monitor that a blocked thread is about to get.
    bool is_entering =
        reader->blocked && reader->frames.count == 1 && !reader->current.thread.wait.kind;
    if (address != reader->released && !is_entering)
        vec_push(&reader->held, address);
}

static void read_lock(struct reader *reader, struct record *record)
{
    const char *text = scan(record_join(record, lock_continues), "- ", NULL);
    uint64_t address = 0;
    if (!is_reading(reader) ||
        (!scan_find(text, "<%x>", &address) && !scan_find(text, "@%x", &address)))
        return;
    if (scan(text, "locked", NULL)) {
        read_held(reader, address);
    } else if (*text == '<') {
        vec_push(&reader->held, address);
    } else if (scan(text, "waiting to lock", NULL) || scan(text, "blocked on", NULL)) {
        set_wait(reader, WAIT_MONITOR, address, text);
    } else if (scan(text, "parking", NULL) ||
               (scan(text, "waiting on", NULL) && !reader->in_object_wait)) {
        // Conditions, latches and futures park too, and have no owner.
        set_wait(reader, WAIT_SYNCHRONIZER, address, text);
        reader->current.needs_owner = !strstr(text, "Lock$") || !strstr(text, "Sync");
    } else if (scan(text, "waiting", NULL)) {
        reader->released = address;
        if (reader->blocked || strstr(text, "re-lock"))
            set_wait(reader, WAIT_MONITOR, address, text);
    }
}

static void read_trailer_wait(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, is_incomplete);
    if (is_reading(reader) && !scan_find(text, "object %x", &reader->released))
        scan_find(text, "synchronizer %x", &reader->released);
}

static bool holder_continues(const char *text, const char *next)
{
    (void)next;
    return !span_ends(span_of(text), "\"");
}

static void read_trailer_holder(struct reader *reader, struct record *record)
{
    const char *name = scan_find(record_join(record, holder_continues), "by \"", NULL);
    if (!name || !is_reading(reader) || !reader->released)
        return;
    struct key owner = {KEY_NAME, (uintptr_t)reader_string(reader, span_until(name, "\""))};
    reader_set_owner(reader, (struct key){KEY_LOCK_ADDRESS, reader->released}, owner);
}

static void read_title(struct reader *reader, struct record *record)
{
    (void)record;
    // Frames with no header before a whole dump are more likely the tail of an exception.
    if (is_reading(reader) && reader->current.lost_top)
        reader->open = false;
    reader_next_process(reader);
}

// Frames from here to the next header belong to a logged exception.
static void read_end(struct reader *reader, struct record *record)
{
    (void)record;
    if (is_reading(reader))
        reader_end(reader);
    reader->past_java_start = true;
}

static bool names_exception(const char *text)
{
    struct span name = {text, scan(text, "%j", NULL)};
    return (*name.end == ':' || !*name.end) &&
           (span_ends(name, "Exception") || span_ends(name, "Error") ||
            span_ends(name, "Throwable"));
}

const struct rule jstack_rules[] = {
    {"at %j(", read_frame, .enters = MODE_JAVA},
    {"at %j%$", read_frame, .only_in = MODE_JAVA},
    {"at%$", read_frame, .only_in = MODE_JAVA},
    {"\"", read_header, MODE_JAVA, .unmistakable = true, .check = is_header},
    {"\"", read_trailer_header, .only_in = MODE_JAVA, .check = is_trailer_header},
    {"\"%w", read_header, .only_in = MODE_JAVA, .check = is_name_alone},
    {"java.lang.Thread.State:", read_state, .enters = MODE_JAVA},
    {"- locked", read_lock, .only_in = MODE_JAVA},
    {"- waiting ", read_lock, .only_in = MODE_JAVA},
    {"- parking ", read_lock, .only_in = MODE_JAVA},
    {"- blocked on", read_lock, .only_in = MODE_JAVA},
    {"- <%x>", read_lock, .only_in = MODE_JAVA},
    {"Locked ownable synchronizers:", .only_in = MODE_JAVA},
    {"waiting to lock monitor ", read_trailer_wait, .only_in = MODE_JAVA},
    {"waiting for ownable synchronizer", read_trailer_wait, .only_in = MODE_JAVA},
    {"which is held by", read_trailer_holder, .only_in = MODE_JAVA},
    {"Full thread dump", read_title, MODE_JAVA, .unmistakable = true},
    {"Found one Java-level deadlock", read_end, .enters = MODE_JAVA},
    {"Java stack information for the threads", read_end, .enters = MODE_JAVA},
    {"JNI global ref", read_end, .only_in = MODE_JAVA},
    {"Exception in thread ", read_end, .unmistakable = true},
    {"%j", read_end, .unmistakable = true, .check = names_exception},
    {0},
};
