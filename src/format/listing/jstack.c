// HotSpot's thread dumps: jstack, jhsdb, jcmd and SIGQUIT, and the forms that tools give to
// ThreadMXBean's.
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

// Each tool that dumps threads has its own words after the name.
static bool is_other_header(const char *text)
{
    return scan(strchr(text + 1, '"'), "\" %w", NULL);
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
    return !strstr(text, "nid=") && (strchr(next, '=') || !strchr(text + 1, '"'));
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

static void set_number(struct reader *reader, struct identity *who, uint64_t number)
{
    who->number = (struct key){KEY_NUMBER, number};
    who->label = arena_printf(reader->arena, "#%llu", (unsigned long long)number);
}

static void read_header(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, header_continues), *rest = after_name(text), *value;
    if (!rest) {
        reader->past_java_stack = true;
        return;
    }
    struct identity who = {.name = reader_string(reader, (struct span){text + 1, rest - 1})};
    uint64_t number;
    if (scan_find(rest, "nid=0x%x", &number) || scan_find(rest, "nid=%d", &number))
        who.id = (int64_t)number;
    if (scan(rest, " #%d", &number) || scan_find(rest, "Id=%d", &number) ||
        scan_find(rest, "t@%d", &number))
        set_number(reader, &who, number);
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

static void read_other_header(struct reader *reader, struct record *record)
{
    struct identity who = {.name = reader_string(reader, span_until(record->text + 1, "\""))};
    reader_begin(reader, TOOL_JSTACK, who);
}

// `#31 "name" virtual`, from jcmd's Thread.dump_to_file. Since JDK 25 the state follows.
static void read_file_header(struct reader *reader, struct record *record)
{
    uint64_t number = 0;
    struct span name = span_until(scan(record->text, "#%d \"", &number), "\"");
    struct identity who = {.name = reader_string(reader, name)};
    set_number(reader, &who, number);
    reader_begin(reader, TOOL_JSTACK, who)->keep_if_empty = true;
    const char *state = scan(name.end, "\" virtual ", NULL) ?: scan(name.end, "\" ", NULL);
    if (state)
        set_state(reader, state);
}

// `Thread 4711: (state = BLOCKED)`, from jstack -F. That state is the VM's, and means any wait.
static void read_forced_header(struct reader *reader, struct record *record)
{
    uint64_t id = 0;
    const char *state = scan(record->text, "Thread %d: (state = ", &id);
    struct entry *entry = reader_begin(reader, TOOL_JSTACK, (struct identity){.id = (int64_t)id});
    entry->keep_if_empty = true;
    if (reader->has_forced_deadlock)
        reader_note(reader, "the JVM itself reports a deadlock at the top of this listing, but "
                            "`jstack -F` does not say which stacks are those threads'");
    if (string_starts(state, "BLOCKED"))
        entry->thread.state = LISTING_SLEEPING;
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

// False if the frame belongs to no thread.
static bool find_thread_of_frame(struct reader *reader)
{
    if (is_reading(reader) && reader->past_java_stack)
        reader_end(reader);
    if (is_reading(reader))
        return true;
    // Only excerpts, and a dump whose start is cut off, have frames with no header.
    if ((reader->entries.count && vec_last(&reader->entries)->who.name) ||
        (reader->entries.count && vec_last(&reader->entries)->tool != TOOL_JSTACK) ||
        reader->past_java_start)
        return false;
    reader_ensure(reader, TOOL_JSTACK);
    reader->current.lost_top = !reader->entries.count;
    return true;
}

static void add_frame(struct reader *reader, const struct record *record, struct frame frame,
                      bool is_native)
{
    const char *function = frame.function ? frame.function : "";
    if (!reader->frames.count) {
        reader->in_object_wait = string_starts(function, "java.lang.Object.wait");
        // The JVM calls any thread in native code runnable, also one that sleeps in the kernel.
        if (is_native && reader->current.thread.state == LISTING_RUNNING)
            reader->current.thread.state = LISTING_STATE_UNKNOWN;
    }
    // Whoever runs a class's initializer holds up the others that need the class.
    if (string_ends(function, ".<clinit>"))
        reader_set_owner(reader, (struct key){KEY_LOCK_NAME, (uintptr_t)function},
                         reader->current.who.number);
    reader->past_java_stack = record->more_count && string_equal(function, "java.lang.Thread.run");
    reader_add(reader, frame, 0);
}

// "- pkg.Class.method(int) @bci=14, line=175 (Compiled frame)", from jhsdb and jstack -F.
static void read_forced_frame(struct reader *reader, struct record *record)
{
    const char *text = scan(record->text, "- ", NULL);
    uint64_t line = 0;
    struct frame frame = {0};
    if (!is_reading(reader))
        return;
    read_method(reader, &frame, span_until(text, "("));
    scan_find(text, "line=%d", &line);
    frame.line = (uint32_t)line;
    add_frame(reader, record, frame, !line);
}

static void read_frame(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, is_incomplete);
    text = scan(text, "at ", NULL) ?: text;
    const char *place = scan(text, "%j(", NULL);
    if (!place || !find_thread_of_frame(reader))
        return;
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
    add_frame(reader, record, frame, is_native);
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

// Some tools list a thread's locks before its frames, and then "waiting on" may be Object.wait.
static bool is_parked(const struct reader *reader)
{
    const char *top = reader->frames.count ? reader->frames.items[0].function : NULL;
    return top && string_ends(top, ".park");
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
               (scan(text, "waiting on", NULL) && is_parked(reader))) {
        // Conditions, latches and futures park too, and have no owner.
        set_wait(reader, WAIT_SYNCHRONIZER, address, text);
        reader->current.needs_owner = !strstr(text, "Lock$") || !strstr(text, "Sync");
    } else if (scan(text, "waiting", NULL)) {
        reader->released = address;
        // JDK 9 to 11 say "re-lock" of every Object.wait, so only the state shows a woken thread.
        bool has_state = reader->current.thread.state != LISTING_STATE_UNKNOWN;
        if (reader->blocked || (!has_state && strstr(text, "re-lock")))
            set_wait(reader, WAIT_MONITOR, address, text);
    }
}

// jhsdb's line after the state, which may call a sleeping thread runnable.
static void read_vm_state(struct reader *reader, struct record *record)
{
    (void)record;
    if (is_reading(reader))
        reader->current.thread.state = LISTING_SLEEPING;
}

static void read_class_wait(struct reader *reader, struct record *record)
{
    const char *class = scan_find(record->text, "monitor for ", NULL);
    if (!class || !is_reading(reader))
        return;
    struct listing_thread *thread = &reader->current.thread;
    const char *name = arena_printf(&reader->facts.arena, "%s.<clinit>", class);
    thread->state = LISTING_SLEEPING; // though the JVM calls it runnable
    thread->wait.kind = WAIT_MONITOR;
    thread->wait.name = reader_string(reader, span_of(name));
}

// IntelliJ's debugger: "waiting for worker@700 to release lock on <0x2c1> (a Cart)".
static void read_debugger_wait(struct reader *reader, struct record *record)
{
    uint64_t address;
    if (is_reading(reader) && scan_find(record->text, "release lock on <%x>", &address))
        set_wait(reader, WAIT_MONITOR, address, record->text);
}

static bool is_debugger_wait(const char *text)
{
    return strstr(text, " to release lock on <");
}

static void read_trailer_wait(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, is_incomplete);
    if (is_reading(reader) && !scan_find(text, "object %x", &reader->released))
        scan_find(text, "synchronizer %x", &reader->released);
}

// jhsdb and jstack -F: "waiting to lock Monitor@0x7f7a (Object@0x69ec, a java/lang/Object),"
static void read_forced_wait(struct reader *reader, struct record *record)
{
    if (!is_reading(reader) || !scan_find(record->text, "Object@%x", &reader->released))
        return;
    struct key name = {KEY_NAME, (uintptr_t)reader->current.who.name};
    reader_fact(reader, name)->wanted = reader->released;
    reader->has_forced_deadlock = true;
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
    {"\"", read_trailer_header, .only_in = MODE_START, .check = is_trailer_header},
    {"\"%w", read_header, .only_in = MODE_JAVA, .check = is_name_alone},
    {"\"", read_other_header, .only_in = MODE_JAVA, .check = is_other_header},
    {"#%d \"", read_file_header, .enters = MODE_JAVA_FILE},
    {"%j(", read_frame, .only_in = MODE_JAVA_FILE},
    {"Thread %d: (state = ", read_forced_header, MODE_JAVA, .unmistakable = true},
    {"- %j(", read_forced_frame, .only_in = MODE_JAVA},
    {"- waiting on the Class init", read_class_wait, .only_in = MODE_JAVA},
    {"waiting for ", read_debugger_wait, .only_in = MODE_JAVA, .check = is_debugger_wait},
    {"java.lang.Thread.State:", read_state, .enters = MODE_JAVA},
    {"JavaThread state: _thread_blocked", read_vm_state, .only_in = MODE_JAVA},
    {"- waiting to lock Monitor@", read_forced_wait, .only_in = MODE_JAVA}, // a logger's dash
    {"- locked", read_lock, .only_in = MODE_JAVA},
    {"- waiting ", read_lock, .only_in = MODE_JAVA},
    {"- parking ", read_lock, .only_in = MODE_JAVA},
    {"- blocked on", read_lock, .only_in = MODE_JAVA},
    {"- <%x>", read_lock, .only_in = MODE_JAVA},
    {"Locked ownable synchronizers:", .only_in = MODE_JAVA},
    {"waiting to lock monitor ", read_trailer_wait, .only_in = MODE_JAVA},
    {"waiting to lock Monitor@", read_forced_wait, .only_in = MODE_JAVA},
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
