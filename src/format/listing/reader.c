#include "format/listing/reader.h"

#include <string.h>

#include "base/strings.h"

const char *reader_string(struct reader *reader, struct span text)
{
    text = span_trim(text);
    if (!span_size(text))
        return NULL;
    union map_value *slot = string_map_slot(&reader->strings, text.start, span_size(text));
    if (!slot->pointer)
        slot->pointer = arena_strndup(reader->arena, text.start, span_size(text));
    return slot->pointer;
}

const char *reader_module(struct reader *reader, struct span path)
{
    path = span_trim(path);
    for (const char *at = path.start; at < path.end; at++)
        if (*at == '/' || *at == '\\')
            path.start = at + 1;
    if (span_ends(path, ".il"))
        path.end -= strlen(".il");
    const char *name = reader_string(reader, path);
    if (name && !reader->out->os && string_ends(name, ".dylib"))
        reader->out->os = LISTING_MACOS;
    return name;
}

void reader_note(struct reader *reader, const char *note)
{
    vec_each (known, &reader->out->notes)
        if (string_equal(*known, note))
            return;
    vec_push(&reader->out->notes, note);
}

void reader_set_source(struct reader *reader, struct frame *frame, struct span text)
{
    for (const char *at = text.start; at < text.end; at++) {
        uint64_t line;
        if (*at == ':' && scan(at, ":%d", &line)) {
            frame->line = (uint32_t)line;
            text.end = at;
        }
    }
    frame->file = reader_string(reader, text);
}

struct fact *reader_fact(struct reader *reader, struct key key)
{
    uint64_t words[] = {reader->process, key.kind, key.value};
    union map_value *slot = string_map_slot(&reader->facts, words, sizeof words);
    if (!slot->pointer)
        slot->pointer = ARENA_NEW(&reader->facts.arena, struct fact);
    return slot->pointer;
}

struct fact *reader_find_fact(const struct reader *reader, unsigned process, struct key key)
{
    uint64_t words[] = {process, key.kind, key.value};
    union map_value *slot = key.kind ? string_map_find(&reader->facts, words, sizeof words) : NULL;
    return slot ? slot->pointer : NULL;
}

void reader_set_owner(struct reader *reader, struct key lock, struct key owner)
{
    struct fact *fact = reader_fact(reader, lock);
    if (!fact->owner.kind)
        fact->owner = owner;
}

struct entry *reader_begin(struct reader *reader, enum tool tool, struct identity who)
{
    reader_end(reader);
    reader->current = (struct entry){
        .who = who,
        .tool = tool,
        .command = reader->command,
        .headed = true,
        .thread.wait.owner = NO_THREAD,
    };
    reader->open = true;
    reader->muted = reader->in_object_wait = reader->blocked = false;
    reader->past_java_stack = reader->has_raw_stack = false;
    reader->frames.count = reader->stack_pointers.count = reader->held.count = 0;
    reader->frame_number = reader->return_address = reader->released = reader->futex_value = 0;
    return &reader->current;
}

void reader_ensure(struct reader *reader, enum tool tool)
{
    if (!reader->open || reader->current.tool != tool)
        reader_begin(reader, tool, reader->selected)->headed = false;
}

void reader_ensure_numbered(struct reader *reader, enum tool tool, uint64_t number)
{
    if (reader->open && reader->frames.count && number <= reader->frame_number) {
        // With no prompt between them, nothing says whose the second stack is.
        if (reader->frames.count > 1)
            reader->selected = (struct identity){0};
        reader_end(reader);
    }
    reader_ensure(reader, tool);
    if (!reader->frames.count && number)
        reader->current.lost_top = reader->current.past_wait = true;
    reader->frame_number = number;
}

void reader_add(struct reader *reader, struct frame frame, uint64_t stack_pointer)
{
    frame.trust = TRUST_LISTING;
    if (frame.function && reader->current.tool != TOOL_WINDBG &&
        (string_starts(frame.function, "_Z") || string_starts(frame.function, "_R"))) {
        DEFER(buffer_deinit) struct buffer name = {0};
        reader->demangler(frame.function, &name);
        frame.function = reader_string(reader, span_of(buffer_text(&name)));
    }
    vec_push(&reader->frames, frame);
    vec_push(&reader->stack_pointers, stack_pointer);
}

void reader_next_process(struct reader *reader)
{
    reader_end(reader);
    reader->echoes.count = 0;
    if (reader->entries.count == reader->process_start)
        return;
    reader->process++;
    reader->process_start = reader->entries.count;
    reader->pid = 0;
}

void reader_prompt(struct reader *reader, const char *command)
{
    reader_end(reader);
    reader->command = reader_string(reader, span_of(command));
}

void reader_resume(struct reader *reader)
{
    reader_end(reader);
    if (reader->entries.count == reader->crashed_at) // nobody looked, so it was an expected one
        reader->out->crash.name = NULL;
    reader_next_process(reader);
}

void reader_crash(struct reader *reader, struct listing_crash crash, struct key thread)
{
    if (reader->out->crash.name)
        return;
    reader->out->crash = crash;
    reader->crashed = thread;
    reader->crashed_process = reader->process;
    reader->crashed_at = reader->entries.count;
}

bool reader_signal(struct reader *reader, const char *text, struct key thread)
{
    static const struct listing_crash fatal[] = {
        {.name = "SIGILL", .reason = "illegal instruction", .signal = 4},
        {.name = "SIGABRT", .reason = "aborted", .signal = 6},
        {.name = "SIGBUS", .reason = "bus error", .signal = 7},
        {.name = "SIGFPE", .reason = "arithmetic exception", .signal = 8},
        {.name = "SIGSEGV", .reason = "segmentation fault", .signal = 11},
        {.name = "SIGSYS", .reason = "bad system call", .signal = 31},
    };
    uint64_t number = 0;
    scan(text, "%d", &number);
    for (size_t i = 0; i < COUNT_OF(fatal); i++) {
        if (string_starts(text, fatal[i].name) || number == (uint64_t)fatal[i].signal) {
            reader_crash(reader, fatal[i], thread);
            return true;
        }
    }
    return false;
}
