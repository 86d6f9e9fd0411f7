// gdb's backtraces, which gstack and most versions of pstack print too.
#include <string.h>

#include "base/strings.h"
#include "format/listing/names.h"
#include "format/listing/reader.h"

enum {
    INFERIOR_SHIFT = 32
};

static bool header_continues(const char *text, const char *next)
{
    (void)next;
    return is_unclosed(text, "()") || !strchr(text, '(');
}

// From `Thread 0x7f52 (LWP 8114) "name"` and its kin.
static struct identity read_target_id(struct reader *reader, const char *text)
{
    struct identity who = {0};
    uint64_t numbers[2];
    if (scan_find(text, "LWP %d", numbers) || scan_find(text, "process %d", numbers)) {
        who.id = (int64_t)numbers[0];
        if (!reader->out->os && strstr(text, "LWP"))
            reader->out->os = LISTING_LINUX;
        if (!scan_find(text, "Thread 0x%x (", &who.handle))
            scan_find(text, "Thread %d (LWP", &who.handle);
    } else if (scan_find(text, "Thread %d.0x%x", numbers) ||
               scan_find(text, "(Thread %d.%d", numbers)) {
        who.id = (int64_t)numbers[1];
    } else if (scan_find(text, "(Thread %d)", numbers)) {
        who.id = (int64_t)numbers[0];
    }
    const char *name = scan_find(text, " \"", NULL);
    if (name && !span_find((struct span){text, name}, "="))
        who.name = reader_string(reader, span_until(name, "\""));
    return who;
}

// `text` starts with gdb's own number for the thread: 4, or 2.4 with several inferiors.
static struct identity read_identity(struct reader *reader, const char *text)
{
    uint64_t numbers[2] = {0};
    const char *end = scan(text, "%d.%d", numbers);
    uint64_t number = end ? (numbers[0] - 1) << INFERIOR_SHIFT | numbers[1] : numbers[0];
    end = end ? end : scan(text, "%d", NULL);
    if (!end)
        return read_target_id(reader, text);
    struct identity who = read_target_id(reader, end);
    who.number = (struct key){KEY_NUMBER, number};
    who.label = arena_printf(reader->arena, "#%.*s", (int)(end - text), text);
    return who;
}

static void read_header(struct reader *reader, struct record *record)
{
    const char *text = scan(record_join(record, header_continues), "Thread ", NULL);
    reader_begin(reader, TOOL_GDB, read_identity(reader, text));
}

static void read_table_row(struct reader *reader, struct record *record)
{
    struct identity who = read_identity(reader, record->text);
    reader_begin(reader, TOOL_GDB, who);
    reader_end(reader);
    if (record->starred)
        reader->selected = who;
}

static void read_switch(struct reader *reader, struct record *record)
{
    const char *text = record_join(record, header_continues);
    const char *number = scan(text, "[Switching to thread ", NULL);
    number = number ? number : scan(text, "[Current thread is ", NULL);
    reader_end(reader);
    struct identity who = read_identity(reader, number ? number : text);
    if (!number && reader->crashed.kind == KEY_NUMBER &&
        reader->crashed_at == reader->entries.count)
        who.number = reader->crashed;
    reader->selected = who;
    if (reader->out->crash.name && !reader->crashed.kind && who.id)
        reader->crashed = (struct key){KEY_ID, (uint64_t)who.id};
}

// The bracket that opens the argument list, which gdb sets off from the name with a blank.
static const char *find_arguments(const char *name)
{
    const char *end = name + strlen(name);
    if (scan(name, "()%$", NULL) || scan(name, "() ", NULL)) // gdb 8 to 13 leave out the "??"
        return name;
    for (const char *at = name; at < end; at = name_step(at, end)) {
        const char *inside = *at == ' ' ? scan(at, " (%_", NULL) : NULL;
        if (!inside)
            continue;
        const char *after = inside + strcspn(inside, "=@ ,()");
        if (!*after || *after == '=' || *after == '@' || *inside == ')' || *inside == '.')
            return skip_blanks(at);
    }
    return NULL;
}

static const char *skip_to_name(const char *text)
{
    const char *name = scan(text, "#%d %x in ", NULL);
    return name ? name : scan(text, "#%d%_", NULL);
}

static bool frame_continues(const char *text, const char *next)
{
    const char *name = skip_to_name(text), *arguments = find_arguments(name);
    if (!arguments)
        return !scan(name, "<signal handler called>", NULL);
    const char *rest = skip_brackets(arguments, "()");
    if (!rest || scan(rest, " at%$", NULL) || scan(rest, " from%$", NULL))
        return true;
    return !*rest && (scan(next, "at %w%$", NULL) || scan(next, "from %w%$", NULL) ||
                      scan(next, "at /", NULL) || scan(next, "from /", NULL) ||
                      scan(next, "at%$", NULL) || scan(next, "from%$", NULL));
}

// Some versions say "at" of a library too.
static bool is_library(const char *path)
{
    return scan_find(path, ".so%$", NULL) || scan_find(path, ".so.%d", NULL) ||
           scan_find(path, ".dll%$", NULL) || scan_find(path, ".dylib%$", NULL);
}

static void read_location(struct reader *reader, struct frame *frame, const char *rest)
{
    const char *text = scan(rest, " at ", NULL);
    if (text && !is_library(text))
        reader_set_source(reader, frame, span_of(text));
    else if (text || (text = scan(rest, " from ", NULL)))
        frame->module = reader_module(reader, span_of(text));
    if (text && !reader->out->cpu)
        reader->out->cpu = strstr(text, "x86_64")    ? CPU_X86_64
                           : strstr(text, "aarch64") ? CPU_AARCH64
                           : strstr(text, "i386")    ? CPU_X86
                                                     : CPU_UNKNOWN;
}

static bool is_eu_stack_frame(const struct reader *reader, const struct record *record)
{
    const char *rest = scan(record->text, "#%d 0x%x%_", NULL);
    if (!rest || scan(rest, "in ", NULL) || scan(rest, "in%$", NULL))
        return false;
    if (!*rest && record->more_count && scan(record->more[0], "in ", NULL))
        return false;
    return !reader->open || reader->current.tool != TOOL_GDB;
}

// `frame N` shows the source line, as in "31  pthread_mutex_lock(&orders);".
static const char *read_lock_operand(struct reader *reader, const struct record *record)
{
    const char *call = record->more_count ? scan(record->more[0], "%d ", NULL) : NULL;
    const char *operand = call ? scan_find(call, "pthread_mutex_lock%_(%_", NULL) : NULL;
    if (!operand || strstr(operand, "pthread_mutex_lock"))
        return NULL;
    return reader_string(reader, span_until(operand + (*operand == '&'), ")"));
}

static void read_frame(struct reader *reader, struct record *record)
{
    if (is_eu_stack_frame(reader, record)) {
        eu_stack_read_frame(reader, record);
        return;
    }
    bool is_last = !record->more_count && !record->repeated;
    const char *text = record_join(record, frame_continues), *name = skip_to_name(text);
    const char *arguments = find_arguments(name);
    uint64_t numbers[2] = {0};
    struct frame frame = {.has_address = scan(text, "#%d 0x%x", numbers)};
    frame.address = numbers[1];
    bool is_signal = scan(name, "<signal handler called>", NULL);
    struct span function = {name, arguments ? arguments : name + strcspn(name, " ")};
    // "#2 is the culprit (see below)" is prose.
    if (!frame.has_address && !is_signal &&
        (!arguments || (name_bare(function).start != name && !strstr(name, "::"))))
        return;
    if (reader->muted) {
        reader->in_lock_frame = span_find(function, "pthread_mutex_lock");
        reader->lock_operand = read_lock_operand(reader, record);
        return;
    }
    const char *export = scan(name, "%m!", NULL); // on Windows
    if (export && export < function.end)
        function.start = export;
    if (is_signal)
        frame.function = "<signal handler called>";
    else if (!string_starts(name, "??") && !string_starts(name, "0x") && (arguments || !is_last))
        frame.function = reader_string(reader, name_bare(function));
    const char *rest = arguments ? skip_brackets(arguments, "()") : NULL;
    if (rest)
        read_location(reader, &frame, rest);

    reader_ensure_numbered(reader, TOOL_GDB, numbers[0]);
    // gdb leaves out the address of a frame that shares it with the one before.
    if (reader->frames.count && !frame.has_address && !is_signal) {
        struct frame *inner = vec_last(&reader->frames);
        inner->inlined = !inner->function || *inner->function != '<';
    }
    reader_add(reader, frame, 0);
    pthread_read_frame(reader, arguments ? arguments : "");
}

static bool is_command(const char *text, const char *names)
{
    size_t size = strcspn(text, " /");
    for (; *names; names = skip_blanks(names + strcspn(names, " ")))
        if (size == strcspn(names, " ") && !strncmp(text, names, size))
            return true;
    return false;
}

static void read_prompt(struct reader *reader, struct record *record)
{
    const char *command = skip_blanks(record->text + strlen("(gdb)"));
    for (const char *next; (next = scan(command, "(gdb)%_", NULL));)
        command = next;
    // Commands that came through a pipe are not echoed, and their output follows the prompt.
    if (scan(command, "#%d ", NULL)) {
        reader_end(reader);
        reader->muted = false;
        record->text = command;
        read_frame(reader, record);
        return;
    }
    reader_prompt(reader, command);
    reader->muted = is_command(command, "f fr frame up down");
    if (reader->muted || is_command(command, "t thread"))
        reader->lock_operand = NULL;
    if (is_command(command, "c cont continue r run attach core core-file"))
        reader_resume(reader);
    uint64_t number;
    if (scan(command, "thread %d", &number) || scan(command, "t %d", &number)) {
        reader->selected = (struct identity){.number = {KEY_NUMBER, number}};
        reader->in_lock_frame = false;
    }
}

static bool value_continues(const char *text, const char *next)
{
    (void)next;
    return is_unclosed(text, "{}");
}

// Which lock the expression of a `print` command stands for.
static struct key printed_lock(struct reader *reader, const char *expression)
{
    uint64_t address;
    if (scan_find(expression, "0x%x", &address))
        return (struct key){KEY_LOCK_ADDRESS, address};
    struct span name = span_of(expression + strspn(expression, "*("));
    const char *member = strstr(name.start, "__data");
    if (member)
        name.end = member;
    while (name.end > name.start && !is_word(name.end[-1]))
        name.end--;
    const char *text = reader_string(reader, name);
    bool is_wanted = (reader->in_lock_frame && string_equal(text, "mutex")) ||
                     (text && text == reader->lock_operand);
    if (is_wanted && reader->selected.number.kind)
        return (struct key){KEY_LOCK_WANTED_BY, reader->selected.number.value};
    return (struct key){KEY_LOCK_NAME, (uintptr_t)text};
}

// Returns what follows the number, which `print/x` gives in hexadecimal.
static const char *find_field(const char *text, const char *label, uint64_t *value)
{
    const char *number = scan_find(text, label, NULL);
    return scan(number, "0x%x", value) ?: scan(number, "%d", value);
}

static void read_value(struct reader *reader, struct record *record)
{
    const char *command = reader->command;
    if (!command || !is_command(command, "p print"))
        return;
    const char *text = record_join(record, value_continues), *rest = NULL;
    uint64_t owner = 0;
    if (string_ends(command, "__owner"))
        rest = find_field(text, "= ", &owner);
    // The third is from glibc's pretty printers.
    static const char *const labels[] = {"__owner = ", "__cur_writer = ", "Owner ID = "};
    for (size_t i = 0; !rest && i < COUNT_OF(labels); i++)
        rest = find_field(text, labels[i], &owner);
    // A structure with several locks does not say which is meant.
    if (rest && owner && !strstr(rest, "__owner") && !strstr(rest, "__cur_writer") &&
        !strstr(rest, "Owner ID"))
        reader_set_owner(reader, printed_lock(reader, skip_blanks(scan(command, "%w", NULL))),
                         (struct key){KEY_ID, owner});
}

// In a futex call on x86-64, rdi holds the futex's address.
static void read_register(struct reader *reader, struct record *record)
{
    if (reader->selected.number.kind)
        scan(record->text, "rdi %x", &reader_fact(reader, reader->selected.number)->wanted);
}

static void read_signal(struct reader *reader, struct record *record)
{
    reader_end(reader);
    struct key thread = {0};
    if (scan(record->text, "Thread %d ", &thread.value))
        thread.kind = KEY_NUMBER;
    else if (strstr(record->text, "terminated"))
        thread = (struct key){KEY_NUMBER, 1}; // a core's first thread is the one that took it
    reader_signal(reader, scan_find(record->text, "signal%_", NULL), thread);
}

static bool tells_of_signal(const char *text)
{
    return strstr(text, " received signal ");
}

static void read_attach(struct reader *reader, struct record *record)
{
    (void)record;
    reader_next_process(reader);
    reader->selected = (struct identity){0};
    reader->muted = false;
}

static void read_stop(struct reader *reader, struct record *record)
{
    if (reader->open)
        reader->current.thread.stack.end =
            *record->text == '(' ? STACK_END_TOO_DEEP : STACK_END_LOST;
}

// Not "#3 Id: 2c4c.7c8", which is WinDbg's header, nor prose, nor the rest of a wrapped string.
static bool may_be_frame(const char *text)
{
    const char *rest = scan(text, "#%d ", NULL);
    if (scan(rest, "Id:", NULL) || scan(rest, "prio=", NULL) || scan(rest, "daemon ", NULL) ||
        *rest == '"')
        return false;
    return string_starts(rest, "0x") || scan(rest, "%m%$", NULL) || strpbrk(rest, "(<:");
}

const struct rule gdb_rules[] = {
    {"#%d ", read_frame, .check = may_be_frame},
    {"#%d%$", read_frame, .only_in = MODE_GDB},
    {"Thread %d (Thread", read_header, MODE_GDB, .unmistakable = true},
    {"Thread %d (LWP", read_header, MODE_GDB, .unmistakable = true},
    {"Thread %d (process", read_header, .enters = MODE_GDB},
    {"Thread %d (thread %d", read_header, .enters = MODE_GDB},
    {"Thread %d.%d (", read_header, .enters = MODE_GDB},
    {"Thread %d \"", read_signal, MODE_GDB, .check = tells_of_signal},
    {"Thread %d received signal ", read_signal, .enters = MODE_GDB},
    {"Program received signal ", read_signal, .enters = MODE_GDB},
    {"Program terminated with signal ", read_signal, .enters = MODE_GDB},
    {"%d Thread 0x%x (LWP %d)", read_table_row, .only_in = MODE_GDB},
    {"%d LWP %d ", read_table_row, .only_in = MODE_GDB},
    {"[Switching to ", read_switch, .enters = MODE_GDB},
    {"[Current thread is ", read_switch, .enters = MODE_GDB},
    {"(gdb)", read_prompt, MODE_GDB, .unmistakable = true},
    {"$%d = ", read_value, .only_in = MODE_GDB},
    {"rdi 0x%x", read_register, .only_in = MODE_GDB},
    {"Attaching to process %d", read_attach, .enters = MODE_GDB},
    {"Core was generated by ", read_attach, .enters = MODE_GDB},
    {"Backtrace stopped: ", read_stop, .enters = MODE_GDB},
    {"(More stack frames follow", read_stop, .enters = MODE_GDB},
    {"No locals.", .enters = MODE_GDB},
    {"No symbol table info available.", .enters = MODE_GDB},
    {0},
};
