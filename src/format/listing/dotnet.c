// .NET: dotnet-stack, and SOS's clrstack, syncblk and threads in WinDbg, lldb or dotnet-dump.
#include <string.h>

#include "base/strings.h"
#include "format/listing/reader.h"

// "Module!Namespace.Type.Method(parameters)", where the module may be missing.
static void read_method(struct reader *reader, struct frame *frame, const char *text)
{
    struct span name = span_until(text, "([");
    const char *bang = span_find(name, "!");
    if (bang) {
        frame->module = reader_module(reader, (struct span){text, bang});
        text = bang + 1;
    }
    const char *end = text;
    while (*end && *end != '(' && !scan(end, " + ", NULL) && !scan(end, " [", NULL) &&
           !scan(end, "+0x", NULL)) {
        const char *next = *end == '[' ? skip_brackets(end, "[]") : NULL;
        end = next ? next : end + 1;
    }
    if (*text != '?' && !string_starts(text, "<unknown"))
        frame->function = reader_string(reader, (struct span){text, end});
    windbg_read_source(reader, frame, end);
}

static void add_managed(struct reader *reader, struct frame frame, uint64_t stack_pointer)
{
    struct entry *entry = &reader->current;
    reader_add(reader, frame, stack_pointer);
    if (entry->past_wait || (frame.module && entry->tool == TOOL_CLRSTACK && frame.function &&
                             !strchr(frame.function, '.')))
        return;
    const char *method = scan(frame.function, "System.Threading.Monitor.", NULL);
    if (method && strstr(method, "Enter")) {
        entry->thread.wait.kind = WAIT_MONITOR;
        entry->thread.wait.timed |= strstr(method, "Timeout") || strstr(method, "TryEnter");
    } else {
        entry->past_wait = true;
    }
}

static void read_stack_header(struct reader *reader, struct record *record)
{
    uint64_t id = 0;
    scan(record->text, "Thread (%x)", &id);
    struct identity who = {
        .id = (int64_t)id,
        .label = reader_string(reader, span_until(strchr(record->text, '(') + 1, ")")),
    };
    reader_begin(reader, TOOL_DOTNET_STACK, who)->keep_if_empty = true;
}

static bool method_continues(const char *text, const char *next)
{
    (void)next;
    return is_unclosed(text, "()") || is_unclosed(text, "[]");
}

static void read_stack_frame(struct reader *reader, struct record *record)
{
    struct frame frame = {0};
    read_method(reader, &frame, record_join(record, method_continues));
    reader_ensure(reader, TOOL_DOTNET_STACK);
    add_managed(reader, frame, 0);
}

static bool is_from_il(const char *text)
{
    return span_ends(span_until(text, "!"), ".il");
}

// The sampler found the thread in managed code, which cannot block.
static void read_running(struct reader *reader, struct record *record)
{
    (void)record;
    if (reader->open && !reader->frames.count)
        reader->current.thread.state = LISTING_RUNNING;
}

static void read_clr_header(struct reader *reader, struct record *record)
{
    uint64_t numbers[2] = {0};
    bool numbered = scan(record->text, "OS Thread Id: %x (%d)", numbers);
    struct identity who = {
        .id = (int64_t)numbers[0],
        .number = {numbered ? KEY_NUMBER : KEY_NONE, numbers[1]},
        .label = reader_string(reader, span_until(scan(record->text, "OS Thread Id: ", NULL), " ")),
    };
    reader_begin(reader, TOOL_CLRSTACK, who)->keep_if_empty = true;
}

static void read_clr_heading(struct reader *reader, struct record *record)
{
    (void)record;
    if (reader->open && reader->frames.count) { // the next thread's header was not pasted
        reader_end(reader);
        reader->selected = (struct identity){0};
    }
}

static bool clr_frame_continues(const char *text, const char *next)
{
    if (span_ends(span_of(text), "]") && !strchr(text, '(') && scan(next, "%j(", NULL))
        return true;
    return windbg_site_continues(text, next);
}

// With -p or -a: "obj (0x000000d0) = 0x000001c8", under Monitor.Enter.
static void read_monitor_parameter(struct reader *reader, const struct record *record)
{
    struct entry *entry = &reader->current;
    if (entry->past_wait || !entry->thread.wait.kind || entry->thread.wait.address)
        return;
    for (size_t i = 0; i < record->more_count; i++)
        if (scan(record->more[i], "obj ", NULL))
            scan_find(record->more[i], "= 0x%x", &entry->thread.wait.address);
}

static void read_clr_frame(struct reader *reader, struct record *record)
{
    uint64_t columns[2] = {0};
    const char *text = scan(record_join(record, clr_frame_continues), "%p%_", columns);
    const char *site = scan(text, "%p%_", &columns[1]);
    site = site ? site : text;
    // The runtime's own markers, such as [GCFrame: 04fbf88c], may be followed by a method.
    if (*site == '[' && (site = skip_brackets(site, "[]")))
        site = skip_blanks(site);
    if (site && *site == '(' && (site = skip_brackets(site, "()")))
        site = skip_blanks(site);
    if (!site || !*site)
        return;
    struct frame frame = {.address = columns[1], .has_address = columns[1]};
    read_method(reader, &frame, site);
    reader_ensure(reader, TOOL_CLRSTACK);
    add_managed(reader, frame, columns[0]);
    read_monitor_parameter(reader, record);
}

static void read_table_heading(struct reader *reader, struct record *record)
{
    (void)record;
    reader_end(reader);
}

static bool row_continues(const char *text, const char *next)
{
    (void)next;
    return !strchr(text, '.');
}

// Index, sync block, MonitorHeld, recursion, the owner (Thread, OS id, number), object, type.
static void read_sync_block(struct reader *reader, struct record *record)
{
    uint64_t n[7] = {0};
    const char *type = scan(record_join(record, row_continues), "%d %p %d %d %p %x %w %p%_", n);
    struct key lock = {KEY_LOCK_ADDRESS, n[6]};
    if (type) {
        reader_set_owner(reader, lock, (struct key){KEY_ID, n[5]});
        reader_fact(reader, lock)->name = reader_string(reader, span_of(type));
    }
    // MonitorHeld counts one for the owner and two for each waiter.
    if (n[2] > 1)
        vec_push(&reader->monitors, (struct contended_monitor){reader->process, type ? n[6] : n[1],
                                                               type ? (int64_t)n[5] : 0});
}

static void read_sync_total(struct reader *reader, struct record *record)
{
    (void)record;
    reader->monitors_listed = reader->monitors.count;
}

static void read_thread_row(struct reader *reader, struct record *record)
{
    uint64_t n[2] = {0};
    const char *role = strchr(scan(record->text, "%w %d %x ", n), '(');
    if (role && !scan(role, "(%x)", NULL))
        reader_fact(reader, (struct key){KEY_ID, n[1]})->name =
            reader_string(reader, span_until(role + 1, ")"));
}

const struct rule dotnet_rules[] = {
    {"Thread (0x%x):", read_stack_header, MODE_DOTNET_STACK, .unmistakable = true},
    {"%m!%w", read_stack_frame, .only_in = MODE_DOTNET_STACK},
    {"Anonymously Hosted DynamicMethods", read_stack_frame, .only_in = MODE_DOTNET_STACK},
    {"?!?", read_stack_frame, .only_in = MODE_DOTNET_STACK},
    {"%m!%j", read_stack_frame, MODE_DOTNET_STACK, .check = is_from_il},
    {"CPU_TIME%$", read_running, .only_in = MODE_DOTNET_STACK},
    {"[Native Frames]", .enters = MODE_DOTNET_STACK},
    {"OS Thread Id: %x", read_clr_header, MODE_CLRSTACK, .unmistakable = true},
    {"Child SP IP", read_clr_heading, .enters = MODE_CLRSTACK},
    {"Child-SP RetAddr", .only_in = MODE_CLRSTACK},
    {"%p %p", read_clr_frame, .only_in = MODE_CLRSTACK},
    {"%p [", read_clr_frame, .only_in = MODE_CLRSTACK},
    {"%p %p %j(", read_clr_frame, .enters = MODE_CLRSTACK},
    {"Index SyncBlock MonitorHeld", read_table_heading, .enters = MODE_SYNCBLK},
    {"%d %p %d %d ", read_sync_block, .only_in = MODE_SYNCBLK},
    {"Total %d", read_sync_total, .only_in = MODE_SYNCBLK},
    {"ID OSID ThreadOBJ", read_table_heading, MODE_CLR_THREADS, .unmistakable = true},
    {"%w %d %x %p ", read_thread_row, .only_in = MODE_CLR_THREADS},
    {0},
};
