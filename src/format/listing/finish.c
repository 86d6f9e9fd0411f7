// After the last line: drops excerpts of known stacks and joins the facts to the threads.
#include <string.h>

#include "format/listing/reader.h"

enum {
    MONITOR_LIMIT = 64 // contended ones, beyond which elimination is not tried
};

static bool is_anonymous(const struct entry *entry)
{
    return !entry->headed && !entry->who.number.kind && !entry->who.id && !entry->who.name;
}

static uint64_t hash_frame(uint64_t before, const struct frame *frame)
{
    uint64_t words[] = {before, (uintptr_t)frame->function, frame->address, frame->line};
    return hash_bytes(words, sizeof words);
}

// People quote the stack that they suspect before or after the whole listing.
// Marks such excerpts, and leaves in each the index of the thread that it is from, if known.
static void drop_excerpts(struct reader *reader)
{
    DEFER(map_deinit) struct map tops = {0};
    DEFER(map_deinit) struct map frames = {0};
    size_t anonymous = 0, longest = 0;
    vec_each (entry, &reader->entries) {
        anonymous += is_anonymous(entry);
        longest = MAX(longest, entry->thread.stack.count);
    }
    for (size_t i = 0; anonymous && i < reader->entries.count; i++) {
        const struct entry *entry = &reader->entries.items[i];
        uint64_t hash = 0;
        for (size_t j = 0; !is_anonymous(entry) && j < entry->thread.stack.count; j++) {
            hash = hash_frame(hash, &entry->thread.stack.frames[j]);
            map_slot(&tops, hash)->number = i;
            map_slot(&frames, hash_frame(0, &entry->thread.stack.frames[j]));
        }
    }
    vec_each (entry, &reader->entries) {
        if (!is_anonymous(entry))
            continue;
        uint64_t hash = 0;
        bool all_known = true;
        for (size_t j = 0; j < entry->thread.stack.count; j++) {
            hash = hash_frame(hash, &entry->thread.stack.frames[j]);
            all_known &= !!map_find(&frames, hash_frame(0, &entry->thread.stack.frames[j]));
        }
        const union map_value *source = map_find(&tops, hash);
        const struct frame *top = entry->thread.stack.frames;
        bool is_scrap = entry->thread.stack.count == 1 && (longest > 1 || !top->has_address);
        entry->dropped = source || all_known || is_scrap;
        entry->thread.wait.owner = source ? source->number : NO_THREAD;
    }
}

static size_t find_thread(const struct reader *reader, unsigned process, struct key key)
{
    const struct fact *fact = reader_find_fact(reader, process, key);
    return fact && fact->entry && !fact->ambiguous ? fact->entry - 1 : NO_THREAD;
}

// `!syncblk` lists every monitor that has waiters. A thread cannot be waiting for one of its own,
// so if just one is left, that is the one.
static void eliminate_monitors(const struct reader *reader, struct entry *entry)
{
    uint64_t object = 0;
    if (reader->monitors.count > MONITOR_LIMIT || reader->monitors.count != reader->monitors_listed)
        return;
    vec_each (monitor, &reader->monitors) {
        if (monitor->process != entry->thread.process || monitor->owner == entry->who.id)
            continue;
        if (object && object != monitor->object)
            return;
        object = monitor->object;
    }
    entry->thread.wait.address = object;
}

static void resolve_wait(struct reader *reader, struct entry *entry)
{
    struct wait *wait = &entry->thread.wait;
    unsigned process = entry->thread.process;
    const struct fact *own = reader_find_fact(reader, process, entry->who.number);
    if (!wait->address && wait->kind == WAIT_MUTEX && own)
        wait->address = own->wanted;
    if (!wait->address && wait->kind == WAIT_MONITOR && entry->tool != TOOL_JSTACK && entry->who.id)
        eliminate_monitors(reader, entry);

    const struct key locks[] = {
        {wait->address ? KEY_LOCK_ADDRESS : KEY_NONE, wait->address},
        {wait->name ? KEY_LOCK_NAME : KEY_NONE, (uintptr_t)wait->name},
        {entry->who.number.kind ? KEY_LOCK_WANTED_BY : KEY_NONE, entry->who.number.value},
    };
    wait->owner = NO_THREAD;
    for (size_t i = 0; i < COUNT_OF(locks) && wait->kind != WAIT_JOIN; i++) {
        const struct fact *lock = reader_find_fact(reader, process, locks[i]);
        if (lock && lock->entry && !lock->ambiguous)
            wait->owner = lock->entry - 1;
        if (lock && !entry->owner.kind)
            entry->owner = lock->owner;
        if (lock && !wait->name)
            wait->name = lock->name;
    }
    if (wait->owner == NO_THREAD)
        wait->owner = find_thread(reader, process, entry->owner);
    // A thread may enter these again, so the text has stale values or two stacks run together.
    if (wait->owner == (size_t)(entry - reader->entries.items) &&
        (wait->kind == WAIT_MONITOR || wait->kind == WAIT_CRITICAL_SECTION)) {
        wait->owner = NO_THREAD;
        entry->owner = (struct key){0};
    }
    if (wait->owner != NO_THREAD)
        wait->owner_id = reader->entries.items[wait->owner].who.id;
    else if (entry->owner.kind == KEY_ID)
        wait->owner_id = (int64_t)entry->owner.value;

    if (wait->kind == WAIT_CRITICAL_SECTION && !wait->address)
        reader_note(reader, "the listing does not show which critical section a thread waits for; "
                            "only the arguments of `kb` or `kv` on x86 do");
    bool owned = wait->owner != NO_THREAD || wait->owner_id;
    if (!owned && (entry->needs_owner || !wait->address))
        *wait = (struct wait){.owner = NO_THREAD};
}

// jhsdb shows a monitor that a thread waits for as locked, and the wait only in its summary.
static void take_wait_from_summary(const struct reader *reader, struct entry *entry)
{
    struct key name = {entry->who.name ? KEY_NAME : KEY_NONE, (uintptr_t)entry->who.name};
    const struct fact *fact = reader_find_fact(reader, entry->thread.process, name);
    if (entry->tool == TOOL_JSTACK && !entry->thread.wait.kind && fact && fact->wanted &&
        !fact->ambiguous && entry->thread.state == LISTING_SLEEPING) {
        entry->thread.wait.kind = WAIT_MONITOR;
        entry->thread.wait.address = fact->wanted;
    }
}

static size_t find_crashed(const struct reader *reader)
{
    size_t found = find_thread(reader, reader->crashed_process, reader->crashed);
    if (found != NO_THREAD)
        return found;
    if (reader->entries.count == 1 && !reader->crashed.kind)
        return 0;
    // A debugger stops in the thread that crashed, so a stack with no header is that thread's.
    for (size_t i = reader->crashed_at; i < reader->entries.count; i++) {
        const struct entry *entry = &reader->entries.items[i];
        if (!is_anonymous(entry))
            break;
        if (!entry->dropped || entry->thread.wait.owner != NO_THREAD)
            return entry->dropped ? entry->thread.wait.owner : i;
    }
    return NO_THREAD;
}

static struct listing_thread complete_thread(struct reader *reader, const struct entry *entry)
{
    struct listing_thread thread = entry->thread;
    if (!thread.stack.count) // the JVM calls its own sleeping threads runnable
        thread.state = LISTING_STATE_UNKNOWN;
    thread.id = entry->who.id;
    thread.name = entry->who.name;
    thread.label = entry->who.label;
    if (!thread.label && !thread.id && entry->who.number.kind)
        thread.label = arena_printf(reader->arena, "#%u", (unsigned)entry->who.number.value);
    else if (!thread.label && !thread.id)
        thread.label = arena_printf(reader->arena, "stack %zu", reader->out->threads.count + 1);
    const struct fact *fact =
        reader_find_fact(reader, thread.process, (struct key){KEY_ID, (uint64_t)thread.id});
    if (fact && fact->cpu_ns)
        thread.cpu_ns = fact->cpu_ns;
    if (fact && !thread.name)
        thread.name = fact->name;
    if (entry->lost_top)
        reader_note(reader, "the innermost frames of a stack are missing from the listing");
    return thread;
}

static void describe(struct reader *reader, enum tool tool)
{
    static const char *const names[] = {
        [TOOL_GDB] = "gdb",           [TOOL_PSTACK] = "pstack",
        [TOOL_EU_STACK] = "eu-stack", [TOOL_LLDB] = "lldb",
        [TOOL_JSTACK] = "jstack",     [TOOL_WINDBG] = "WinDbg",
        [TOOL_CLRSTACK] = "clrstack", [TOOL_DOTNET_STACK] = "dotnet-stack",
        [TOOL_GO] = "goroutine",
    };
    struct listing *out = reader->out;
    out->tool = names[tool];
    if (tool == TOOL_WINDBG)
        out->os = LISTING_WINDOWS;
    else if (tool == TOOL_EU_STACK)
        out->os = LISTING_LINUX;
    if (vec_last(&out->threads)->process)
        reader_note(reader, "the listing holds several processes or dumps; their threads are "
                            "counted together");
    else
        out->pid = reader->pid;
}

void reader_finish(struct reader *reader)
{
    struct listing *out = reader->out;
    reader_end(reader);
    drop_excerpts(reader);
    size_t crashed = find_crashed(reader), frames = 0, kept = 0;
    SCOPED(free) size_t *places = xcalloc(reader->entries.count + 1, sizeof *places);
    for (size_t i = 0; i < reader->entries.count; i++) {
        const struct entry *entry = &reader->entries.items[i];
        places[i] = entry->dropped ? NO_THREAD : kept++;
        frames += entry->dropped ? 0 : entry->thread.stack.count;
    }
    if (!frames)
        return;
    enum tool tool = TOOL_GDB;
    vec_each (entry, &reader->entries) {
        if (entry->dropped)
            continue;
        take_wait_from_summary(reader, entry);
        if (entry->thread.wait.kind)
            resolve_wait(reader, entry);
        else
            entry->thread.wait = (struct wait){.owner = NO_THREAD};
        struct listing_thread thread = complete_thread(reader, entry);
        if (thread.wait.owner != NO_THREAD)
            thread.wait.owner = places[thread.wait.owner];
        vec_push(&out->threads, thread);
        tool = entry->tool;
    }
    out->crash.thread = crashed == NO_THREAD ? NO_THREAD : places[crashed];
    describe(reader, tool);
}
