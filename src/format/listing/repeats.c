// Ending a thread: is it a new one, a known one shown again, or the first of another process?
#include "format/listing/reader.h"

static bool is_windows_tool(enum tool tool)
{
    return tool == TOOL_WINDBG || tool == TOOL_CLRSTACK;
}

static struct entry *entry_by(struct reader *reader, struct key key)
{
    struct fact *fact = reader_find_fact(reader, reader->process, key);
    return fact && fact->entry ? &reader->entries.items[fact->entry - 1] : NULL;
}

static struct entry *find_earlier(struct reader *reader, const struct entry *entry)
{
    struct entry *found = entry_by(reader, entry->who.number);
    if (!found && entry->who.id)
        found = entry_by(reader, (struct key){KEY_ID, (uint64_t)entry->who.id});
    if (!found && entry->tool == TOOL_JSTACK && !entry->headed)
        found = entry_by(reader, (struct key){KEY_NAME, (uintptr_t)entry->who.name});
    return found;
}

static void complete_identity(struct identity *who, const struct identity *from)
{
    who->number = who->number.kind ? who->number : from->number;
    who->id = who->id ? who->id : from->id;
    who->pid = who->pid ? who->pid : from->pid;
    who->handle = who->handle ? who->handle : from->handle;
    who->label = who->label ? who->label : from->label;
    who->name = who->name ? who->name : from->name;
}

// Whether one stack is the top of the other, or its bottom.
static bool overlap(struct stack a, struct stack b)
{
    bool top = true, bottom = true;
    for (size_t i = 0; i < MIN(a.count, b.count); i++) {
        top &= a.frames[i].function == b.frames[i].function;
        bottom &= a.frames[a.count - 1 - i].function == b.frames[b.count - 1 - i].function;
    }
    return top || bottom;
}

static bool is_same_moment(const struct entry *old, const struct entry *new)
{
    if ((old->who.id && new->who.id && old->who.id != new->who.id) ||
        (old->tool != new->tool && (!is_windows_tool(old->tool) || !is_windows_tool(new->tool))))
        return false;
    if (old->tool != new->tool)
        return true;
    if (new->tool == TOOL_JSTACK)
        return !old->headed || !new->headed;
    // A prompt names thread 0 of any process.
    if (!old->headed || !new->headed)
        return old->thread.stack.count == 1 || new->thread.stack.count == 1 ||
               overlap(old->thread.stack, new->thread.stack);
    // A debugger shows one frame when it stops. One command given twice is two samples.
    return (old->thread.stack.count == 1 && new->tool == TOOL_LLDB) ||
           (old->command && new->command && old->command != new->command);
}

static bool starts_process(const struct reader *reader, const struct entry *new)
{
    size_t count = reader->entries.count - reader->process_start;
    if (!count)
        return false;
    const struct entry *last = vec_last(&reader->entries);
    if (new->who.pid && reader->pid &&new->who.pid != reader->pid)
        return true;
    if (last->tool != new->tool)
        return !is_windows_tool(last->tool) || !is_windows_tool(new->tool);
    // gdb counts down to thread 1.
    return new->tool == TOOL_GDB &&count > 1 && last->headed &&last[-1].headed &&new->headed &&
           last->who.number.value == 1 && last->command == new->command;
}

// `k` and `!clrstack` each show part of one stack, and both say where each frame lies.
static struct stack interleave(struct reader *reader, const struct entry *native,
                               const struct entry *managed)
{
    struct stack a = native->thread.stack, b = managed->thread.stack;
    if (!a.count || !b.count)
        return a.count ? a : b;
    if (!native->stack_pointers[0])
        return b;
    struct frame *frames = arena_alloc(reader->arena, a.count + b.count, sizeof *frames);
    size_t count = 0;
    for (size_t i = 0, j = 0; i < a.count || j < b.count;) {
        if (i == a.count ||
            (j < b.count && managed->stack_pointers[j] < native->stack_pointers[i])) {
            frames[count++] = b.frames[j++];
            continue;
        }
        const struct frame *frame = &a.frames[i++];
        bool named_twice =
            j < b.count && frame->has_address && b.frames[j].address == frame->address;
        if ((frame->function || frame->module) && !named_twice)
            frames[count++] = *frame;
    }
    return (struct stack){frames, count, a.end};
}

static void merge(struct reader *reader, struct entry *old, const struct entry *new)
{
    complete_identity(&old->who, &new->who);
    if (new->tool == TOOL_JSTACK && old->thread.stack.count)
        return;
    if (!old->thread.wait.address && !old->owner.kind && new->thread.wait.kind) {
        old->thread.wait = new->thread.wait;
        old->owner = new->owner;
        old->needs_owner = new->needs_owner;
    }
    if (old->tool != new->tool && old->stack_pointers &&new->stack_pointers) {
        bool native_first = old->tool == TOOL_WINDBG;
        old->thread.stack = interleave(reader, native_first ? old : new, native_first ? new : old);
        old->stack_pointers = NULL;
    } else if (new->thread.stack.count > old->thread.stack.count && !new->lost_top) {
        old->thread.stack = new->thread.stack;
        old->stack_pointers = new->stack_pointers;
        old->tool = new->tool;
        old->lost_top = false;
    }
    if (new->headed) {
        old->headed = true;
        old->command = new->command;
    }
}

static void index_entry(struct reader *reader, const struct entry *entry)
{
    size_t place = (size_t)(entry - reader->entries.items) + 1;
    const struct identity *who = &entry->who;
    const struct key keys[] = {
        who->number,
        {who->id ? KEY_ID : KEY_NONE, (uint64_t)who->id},
        {who->handle ? KEY_HANDLE : KEY_NONE, who->handle},
        {who->name && entry->tool == TOOL_JSTACK ? KEY_NAME : KEY_NONE, (uintptr_t)who->name},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (!keys[i].kind)
            continue;
        struct fact *fact = reader_fact(reader, keys[i]);
        fact->ambiguous |= fact->entry && fact->entry != place;
        fact->entry = place;
    }
    if (who->pid)
        reader->pid = who->pid;
}

static void add_entry(struct reader *reader, const struct entry *entry)
{
    struct entry *added = vec_push(&reader->entries, *entry);
    added->thread.process = reader->process;
    index_entry(reader, added);
    for (size_t i = 0; i < entry->held_count; i++) {
        struct fact *lock = reader_fact(reader, (struct key){KEY_LOCK_ADDRESS, entry->held[i]});
        lock->ambiguous |= lock->entry && lock->entry != reader->entries.count;
        lock->entry = reader->entries.count;
    }
}

static bool is_echo(const struct entry *old, const struct entry *new)
{
    struct stack a = old->thread.stack, b = new->thread.stack;
    if (old->who.id != new->who.id || old->who.pid != new->who.pid || a.count != b.count)
        return false;
    for (size_t i = 0; i < a.count; i++)
        if (a.frames[i].function != b.frames[i].function ||
            a.frames[i].address != b.frames[i].address)
            return false;
    return true;
}

static void start_process_with_echoes(struct reader *reader)
{
    size_t count = reader->echoes.count;
    reader_next_process(reader);
    for (size_t i = 0; i < count; i++)
        add_entry(reader, &reader->echoes.items[i]);
}

// A thread that comes again unchanged is either quoted or the start of a second dump. It is the
// second if all the others come again too, or if one of them has changed.
static void place_entry(struct reader *reader, const struct entry *entry)
{
    struct entry *earlier = find_earlier(reader, entry);
    bool same_moment = earlier && is_same_moment(earlier, entry);
    if (earlier && !same_moment && is_echo(earlier, entry)) {
        vec_push(&reader->echoes, *entry);
        size_t known = reader->entries.count - reader->process_start;
        if (known > 1 && reader->echoes.count == known)
            start_process_with_echoes(reader);
        return;
    }
    if (same_moment && (!entry->who.pid || !reader->pid || entry->who.pid == reader->pid)) {
        merge(reader, earlier, entry);
        index_entry(reader, earlier);
        return;
    }
    if (earlier && earlier->who.id == entry->who.id)
        start_process_with_echoes(reader);
    else if (earlier || starts_process(reader, entry))
        reader_next_process(reader);
    reader->echoes.count = 0;
    add_entry(reader, entry);
}

void reader_end(struct reader *reader)
{
    if (!reader->open)
        return;
    reader->open = false;
    struct entry *entry = &reader->current;
    size_t count = reader->frames.count;
    if (!count && !entry->keep_if_empty) {
        if (entry->who.number.kind && entry->headed) // a table's row
            reader_fact(reader, entry->who.number)->who = entry->who;
        return;
    }
    entry->thread.stack.count = count;
    if (count)
        entry->thread.stack.frames =
            arena_copy(reader->arena, reader->frames.items, count * sizeof *reader->frames.items);
    if (count && is_windows_tool(entry->tool))
        entry->stack_pointers = arena_copy(&reader->facts.arena, reader->stack_pointers.items,
                                           count * sizeof(uint64_t));

    const struct fact *row = reader_find_fact(reader, reader->process, entry->who.number);
    if (row && (!entry->who.id || entry->who.id == row->who.id))
        complete_identity(&entry->who, &row->who);
    if ((entry->held_count = reader->held.count))
        entry->held = arena_copy(&reader->facts.arena, reader->held.items,
                                 reader->held.count * sizeof(uint64_t));
    place_entry(reader, entry);
}
