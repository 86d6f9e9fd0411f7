// WinDbg's and cdb's k commands, in any choice of columns.
#include <string.h>
#include <strings.h>

#include "base/strings.h"
#include "format/listing/names.h"
#include "format/listing/reader.h"

enum {
    COLUMN_LIMIT = 8,
    // RtlEnterCriticalSection is short. Further on, the name is only the nearest export.
    ENTER_SIZE_LIMIT = 0x200,
    LARGEST_SYSTEM_FRAME = 64 << 10,
};

struct columns {
    uint64_t value[COLUMN_LIMIT];
    size_t count;
    size_t before_colon; // x64 sets the arguments off with colons
    bool wide, inlined, has_colon, is_frame_zero;
};

// Returns the call site, which follows the columns.
static const char *read_columns(const char *text, struct columns *out)
{
    *out = (struct columns){.is_frame_zero = scan(text, "00 ", NULL)};
    for (const char *end;; text = skip_blanks(end)) {
        uint64_t value;
        if ((end = scan(text, "%p", &value)) && (!*end || is_blank(*end))) {
            out->wide |= end - text > 8;
            if (out->count < COLUMN_LIMIT)
                out->value[out->count++] = value;
        } else if ((end = scan(text, "(Inline)", NULL)) ||
                   (end = scan(text, "(Inline Function)", NULL))) {
            out->inlined = true;
        } else if (*text == ':') {
            out->before_colon = out->has_colon ? out->before_colon : out->count;
            out->has_colon = true;
            end = text + 1;
        } else if (*text == '-') {
            end = text + strspn(text, "-`'");
        } else if (out->count || !(end = scan(text, "%x ", NULL)) || string_starts(text, "0x")) {
            return text; // else it was the frame's number or size
        }
    }
}

bool windbg_site_continues(const char *text, const char *next)
{
    struct columns columns;
    const char *site = read_columns(text, &columns);
    if (!*site || is_unclosed(site, "()") || is_unclosed(site, "[]"))
        return true;
    if (!strstr(site, "+0x") && !strstr(site, "operator") &&
        (is_unclosed(site, "<>") || (strstr(site, "!`") && !strchr(site, '\''))))
        return true;
    return string_starts(next, "(FPO") || string_starts(next, "(CONV") ||
           string_starts(next, "+0x") || scan(next, "[%m:\\", NULL) || scan(next, "[/", NULL);
}

void windbg_read_source(struct reader *reader, struct frame *frame, const char *text)
{
    const char *at = strrchr(text, '@');
    uint64_t line;
    if (!at || !scan(at, "@ %d]", &line))
        return;
    const char *start = at;
    while (start > text && (start[-1] != '[' || (start - 1 > text && start[-2] != ' ')))
        start--;
    frame->file = reader_string(reader, (struct span){start, at});
    frame->line = (uint32_t)line;
}

// "module!name(parameters)+0x12", "module+0x12" or "0x12". Returns what follows, or NULL.
static const char *read_site(struct reader *reader, struct frame *frame, const char *site)
{
    const char *rest = scan(site, "0x%x", &frame->address);
    if (rest) {
        frame->has_address = true;
        return rest;
    }
    rest = string_starts(site, "<Unloaded_") ? skip_brackets(site, "<>") : scan(site, "%m", NULL);
    if (!rest)
        return NULL;
    while (*rest == '+' && !string_starts(rest, "+0x")) // libstdc++
        rest += 1 + strcspn(rest + 1, "+! ");
    if (*rest != '!' && !string_starts(rest, "+0x"))
        return NULL;
    frame->module = reader_module(reader, (struct span){site, rest});
    if (*rest == '!') {
        const char *name = skip_blanks(rest + 1), *end = name + strlen(name);
        // In .NET names a backtick counts type parameters; in C++ it opens a quotation.
        for (rest = name;
             rest < end && *rest != ' ' && *rest != '(' && !string_starts(rest, "+0x");)
            rest = *rest == '`' && is_digit(rest[1]) && rest[-1] != ':' ? rest + 1
                                                                        : name_step(rest, end);
        if (*name != '?') // code that the linker moved reads "?? ::FNODOBFM::`string'"
            frame->function = reader_string(reader, (struct span){name, rest});
        const char *after = *rest == '(' ? skip_brackets(rest, "()") : NULL;
        if (*rest == '(') // a path among kp's parameters may end in a backslash
            rest = after ? after : strstr(rest, ")+0x") ? strstr(rest, ")+0x") + 1 : end;
    }
    const char *after = scan(rest, "%_+0x%x", &frame->offset);
    frame->has_offset = after;
    windbg_read_source(reader, frame, rest);
    return after ? after : rest;
}

static bool is_in(const struct frame *frame, const char *module)
{
    return frame->module && !strncasecmp(frame->module, module, strlen(module));
}

// `argument` is the frame's first, or 0 if it is unknown.
static void read_wait(struct reader *reader, const struct frame *frame, uint64_t argument)
{
    struct entry *entry = &reader->current;
    const char *function = frame->function ? frame->function : "";
    if (entry->past_wait || reader->frames.count == 1)
        return;
    if (is_in(frame, "ntdll")) {
        if (string_equal(function, "RtlEnterCriticalSection") && frame->offset < ENTER_SIZE_LIMIT) {
            entry->thread.wait.kind = WAIT_CRITICAL_SECTION;
            entry->thread.wait.address = argument;
            entry->past_wait = true;
        }
    } else if (string_starts(function, "AwareLock::Enter")) {
        entry->thread.wait.kind = WAIT_MONITOR;
        entry->past_wait = true;
    } else if (!is_in(frame, "kernel") && !is_in(frame, "clr") && !is_in(frame, "coreclr") &&
               !is_in(frame, "mscor")) {
        entry->past_wait = true;
    }
}

// People paste several stacks with only their own words in between.
static bool starts_another_stack(const struct reader *reader, const struct columns *columns,
                                 const struct frame *frame, uint64_t stack_pointer)
{
    if (!reader->open || !reader->frames.count)
        return false;
    // Nothing is beyond a frame with no return address.
    if (reader->current.thread.stack.end == STACK_END_COMPLETE || columns->is_frame_zero)
        return true;
    const char *name = frame->function ? frame->function : "";
    if (!string_starts(name, "Nt") && !string_starts(name, "Zw") &&
        !string_starts(name, "KiFastSystemCall"))
        return false;
    // A system call lies inside a stack only right beneath its stub, a callback or the kernel.
    const struct frame *last = vec_last(&reader->frames);
    uint64_t below = *vec_last(&reader->stack_pointers);
    if (!is_in(frame, "ntdll") || is_in(last, "nt") != is_in(last, "ntdll") || is_in(last, "wow64"))
        return false;
    if (stack_pointer && below)
        return stack_pointer - below > LARGEST_SYSTEM_FRAME && reader->frames.count > 1;
    return last->function && strstr(last->function, "ThreadStart");
}

static void read_frame(struct reader *reader, struct record *record)
{
    struct columns columns;
    struct frame frame = {0};
    const char *site = read_columns(record_join(record, windbg_site_continues), &columns);
    if (reader->muted || !read_site(reader, &frame, site))
        return;
    size_t places = columns.has_colon ? columns.before_colon : MIN(columns.count, 2);
    uint64_t stack_pointer = places > 1 ? columns.value[0] : 0;
    if (starts_another_stack(reader, &columns, &frame, stack_pointer)) {
        reader_end(reader);
        reader->selected = (struct identity){0};
    }
    reader_ensure(reader, TOOL_WINDBG);
    if (!frame.has_address && reader->return_address) {
        frame.address = reader->return_address;
        frame.has_address = true;
    }
    frame.inlined = columns.inlined;
    frame.stale = reader->has_raw_stack;
    if (places && !columns.inlined) {
        reader->return_address = columns.value[places - 1];
        if (!reader->return_address && frame.function && strstr(frame.function, "ThreadStart"))
            reader->current.thread.stack.end = STACK_END_COMPLETE;
        if (!reader->out->cpu)
            reader->out->cpu = columns.wide ? CPU_X86_64 : CPU_X86;
    }
    reader_add(reader, frame, stack_pointer);
    if (is_in(&frame, "wow64cpu"))
        reader_note(reader, "this is the 64-bit side of a 32-bit process: for its own stacks, run "
                            "`.effmach x86` before `k`");
    reader->current.past_wait |= frame.stale;
    // x64 passes arguments in registers, and its columns show whatever lies in their home slots.
    read_wait(reader, &frame, !columns.wide && columns.count == 5 ? columns.value[2] : 0);
}

// kc prints a frame that has no symbol as a module's name alone, which could be prose anywhere
// but between two frames.
static void read_bare_frame(struct reader *reader, struct record *record)
{
    read_frame(reader, record);
    for (size_t i = 0; record->repeated && reader->open && i < record->more_count; i++) {
        struct columns columns;
        struct frame frame = {0};
        const char *site = read_columns(record->more[i], &columns);
        if (!read_site(reader, &frame, site) && scan(site, "%m%$", NULL))
            frame.module = reader_module(reader, span_of(site));
        if (frame.module || frame.has_address) {
            reader_add(reader, frame, 0);
            read_wait(reader, &frame, 0);
        }
    }
}

// Not the label above a disassembly, nor a sentence that starts with a function.
static bool is_bare_frame(const char *text)
{
    const char *end = text + strlen(text), *at = strchr(text, '!') + 1;
    if (!*at || is_blank(*at) || *at & 0x80 || span_ends(span_of(text), ":"))
        return false;
    while (at < end && *at != ' ')
        at = name_step(at, end);
    at = skip_blanks(at);
    return !*at || *at == '[' || *at == '(';
}

// With no heading, a stack is known by the system's code at its top.
static bool is_bare_system_frame(const char *text)
{
    return (!strncasecmp(text, "ntdll", 5) || !strncasecmp(text, "win32u", 6) ||
            !strncasecmp(text, "user32", 6) || !strncasecmp(text, "kernelbase", 10)) &&
           is_bare_frame(text);
}

static bool header_continues(const char *text, const char *next)
{
    return !strstr(text, "rozen") || *next == '"' ||
           (strchr(text, '"') && !span_ends(span_of(text), "\""));
}

static void read_header(struct reader *reader, struct record *record)
{
    uint64_t numbers[3] = {0};
    const char *text = record_join(record, header_continues), *name;
    const char *ids = scan(text, "%d Id: ", NULL), *rest = scan(text, "%d Id: %x.%x", numbers);
    struct identity who = {
        .number = {KEY_NUMBER, numbers[0]},
        .pid = (int64_t)numbers[1],
        .id = (int64_t)numbers[2],
        .label = reader_string(reader, (struct span){ids, rest}),
    };
    if ((name = scan_find(rest, "rozen \"", NULL)))
        who.name = reader_string(reader, span_until(name, "\""));
    reader_begin(reader, TOOL_WINDBG, who);
}

// SOS's !dumpstack and !eestack give the innermost frame, then every address on the stack.
static void read_current_frame(struct reader *reader, struct record *record)
{
    struct frame frame = {0};
    reader_end(reader);
    reader->selected = (struct identity){0};
    reader_ensure(reader, TOOL_WINDBG);
    read_site(reader, &frame, scan(record->text, "Current frame:%_", NULL));
    reader_add(reader, frame, 0);
    reader->has_raw_stack = true;
    reader_note(reader, "!dumpstack and !eestack also show calls that have returned, so no finding "
                        "rests on them: `~*k` and `~*e !clrstack` give true stacks");
}

static void read_heading(struct reader *reader, struct record *record)
{
    if (reader->open && reader->has_raw_stack && strstr(record->text, "Callee"))
        return;
    bool analysis = string_starts(record->text, "STACK_TEXT");
    if (reader->frames.count || analysis)
        reader_end(reader);
    if (analysis)
        reader->selected = (struct identity){0};
    reader->muted = false;
}

// Takes the thread prefix off a command, and selects the thread that it names.
static const char *read_thread_prefix(struct reader *reader, const char *command)
{
    uint64_t number;
    const char *rest;
    if ((rest = scan(command, "~%_%d%_", &number)))
        reader->selected = (struct identity){.number = {KEY_NUMBER, number}};
    else if ((rest = scan(command, "~~[%x]%_", &number)))
        reader->selected = (struct identity){.id = (int64_t)number};
    else if ((rest = scan(command, "~%_*%_", NULL)) || (rest = scan(command, "~#%_", NULL)))
        reader->selected = (struct identity){0};
    else
        return command;
    return skip_blanks(rest + (*rest == 'e'));
}

static void read_prompt(struct reader *reader, struct record *record)
{
    uint64_t numbers[2];
    const char *command = skip_blanks(strchr(record->text, '>') + 1);
    reader_prompt(reader, command);
    reader->out->os = LISTING_WINDOWS;
    reader->selected = (struct identity){0};
    if (scan(record->text, "%d:%d", numbers))
        reader->selected.number = (struct key){KEY_NUMBER, numbers[1]};
    // dps, lm and others print lines that look like frames.
    reader->muted = *command;
    while (*command) {
        command = read_thread_prefix(reader, command);
        if ((*command | 0x20) == 'k')
            reader->muted = false;
        if (*command == 'g' && strcspn(command, " ;") <= 2)
            reader_resume(reader);
        command += strcspn(command, ";");
        command += strspn(command, "; ");
    }
}

// The rest of a wrapped x64 line has one colon, and no column after it.
static bool is_first_line(const char *text)
{
    struct columns columns;
    const char *site = read_columns(text, &columns), *colon = strchr(text, ':');
    if (!columns.has_colon || colon != memrchr(text, ':', (size_t)(site - text)))
        return true;
    return columns.count > columns.before_colon;
}

const struct rule windbg_rules[] = {
    {"%d Id: %x.%x", read_header, MODE_WINDBG, .unmistakable = true},
    {"%d:%d>", read_prompt, .enters = MODE_WINDBG},
    {"%d:%d:x86>", read_prompt, .enters = MODE_WINDBG},
    {"%d: kd>", read_prompt, .enters = MODE_WINDBG},
    {"%p %p", read_frame, .enters = MODE_WINDBG_COLUMNS, .check = is_first_line},
    {"%p : %p", read_frame, .enters = MODE_WINDBG_COLUMNS},
    {"%x %p %p", read_frame, .enters = MODE_WINDBG_COLUMNS, .check = is_first_line},
    {"%x %p : %p", read_frame, .enters = MODE_WINDBG_COLUMNS},
    {"%x %x %p %p", read_frame, .only_in = MODE_WINDBG_COLUMNS, .check = is_first_line},
    {"(Inline", read_frame, .enters = MODE_WINDBG_COLUMNS},
    {"%x (Inline", read_frame, .enters = MODE_WINDBG_COLUMNS},
    {"%m!", read_bare_frame, .only_in = MODE_WINDBG, .check = is_bare_frame},
    {"%x %m!", read_bare_frame, .only_in = MODE_WINDBG, .check = is_bare_frame},
    {"%m!", read_bare_frame, MODE_WINDBG, MODE_START, .check = is_bare_system_frame},
    {"00 %m!", read_bare_frame, MODE_WINDBG, MODE_START, .check = is_bare_frame},
    {"Current frame: ", read_current_frame, .enters = MODE_WINDBG_COLUMNS},
    {"ChildEBP RetAddr", read_heading, MODE_WINDBG_COLUMNS, .unmistakable = true},
    {"Child-SP RetAddr", read_heading, MODE_WINDBG_COLUMNS, .unmistakable = true},
    {"RetAddr : Args to Child", read_heading, .enters = MODE_WINDBG_COLUMNS},
    {"STACK_TEXT:", read_heading, .enters = MODE_WINDBG_COLUMNS},
    {"Call Site%$", read_heading, .only_in = MODE_WINDBG},
    {"WARNING: Stack unwind", .read = NULL},
    {"WARNING: Frame IP", .read = NULL},
    {"WARNING: Unable to verify", .read = NULL},
    {"ERROR: Symbol file", .read = NULL},
    {"ERROR: Module load", .read = NULL},
    {0},
};
