#include "threads/phrase.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/strings.h"

enum {
    THREADS_NAMED = 3,
    FUNCTION_NAME_LIMIT = 90,
};

const char *phrase_thread(struct arena *arena, const struct triaged_thread *triaged)
{
    const struct thread *thread = triaged->thread;
    const char *label = thread->label;
    if (!label && thread->id)
        label = arena_printf(arena, "%" PRId64, thread->id);
    if (!thread->name || !*thread->name)
        return label ? label : "(unnamed)";
    if (!label || string_equal(label, thread->name))
        return arena_printf(arena, "\"%s\"", thread->name);
    return arena_printf(arena, "%s \"%s\"", label, thread->name);
}

const char *phrase_absent_thread(struct arena *arena, const struct triage *triage, int64_t id)
{
    if (triage->target->os == OS_WINDOWS && !target_has_memory(triage->target))
        return arena_printf(arena, "0x%" PRIx64, (uint64_t)id);
    return arena_printf(arena, "%" PRId64, id);
}

static const char *with_commas(struct arena *arena, size_t count)
{
    if (count < 1000)
        return arena_printf(arena, "%zu", count);
    return arena_printf(arena, "%s,%03zu", with_commas(arena, count / 1000), count % 1000);
}

const char *phrase_count(struct arena *arena, size_t count, const char *noun)
{
    return arena_printf(arena, "%s %s%s", with_commas(arena, count), noun, plural(count));
}

const char *phrase_threads(struct arena *arena, const struct triage *triage,
                           const index_vec *threads)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    size_t named = threads->count > THREADS_NAMED ? THREADS_NAMED - 1 : threads->count;
    for (size_t i = 0; i < named; i++) {
        if (i)
            buffer_puts(&text, i + 1 == threads->count ? " and " : ", ");
        buffer_puts(&text, phrase_thread(arena, &triage->threads.items[threads->items[i]]));
    }
    if (named < threads->count)
        buffer_printf(&text, " and %s more", with_commas(arena, threads->count - named));
    return arena_strdup(arena, buffer_text(&text));
}

static const char *lock_noun(enum wait_kind kind)
{
    switch (kind) {
    case WAIT_RWLOCK_READ:
    case WAIT_RWLOCK_WRITE:
        return "rwlock";
    case WAIT_CRITICAL_SECTION:
        return "critical section";
    case WAIT_SYNCHRONIZER:
        return "lock";
    default:
        return wait_kind_name(kind);
    }
}

const char *phrase_lock(struct arena *arena, const struct wait *wait)
{
    const char *noun = lock_noun(wait->kind);
    if (wait->name)
        return arena_printf(arena, "%s %s", noun, wait->name);
    if (wait->address)
        return arena_printf(arena, "the %s at 0x%" PRIx64, noun, wait->address);
    return arena_printf(arena, "a %s", noun);
}

const char *phrase_wait(struct arena *arena, const struct triage *triage,
                        const struct lock_wait *blocked)
{
    const struct wait *wait = &blocked->wait;
    const char *limit = wait->timed ? "(with a time-out) " : "", *owner = NULL;
    if (wait->owner != NO_THREAD)
        owner = arena_printf(arena, "thread %s",
                             phrase_thread(arena, &triage->threads.items[wait->owner]));
    else if (wait->owner_id)
        owner =
            arena_printf(arena, "thread %s", phrase_absent_thread(arena, triage, wait->owner_id));
    else if (blocked->readers)
        owner = phrase_count(arena, blocked->readers, "reader");
    if (wait->kind == WAIT_JOIN)
        return arena_printf(arena, "%sfor %s to end", limit, owner ? owner : "a thread");
    const char *purpose = wait->kind == WAIT_RWLOCK_READ    ? "to read"
                          : wait->kind == WAIT_RWLOCK_WRITE ? "to write"
                                                            : "for";
    return arena_printf(arena, "%s%s %s%s%s", limit, purpose, phrase_lock(arena, wait),
                        owner ? ", held by " : "", owner ? owner : "");
}

const char *phrase_frame(struct arena *arena, const struct frame *frame)
{
    if (!frame->function && frame->module && frame->has_offset)
        return arena_printf(arena, "%s+0x%" PRIx64, frame->module, frame->offset);
    if (!frame->function)
        return frame->module ? frame->module : arena_printf(arena, "0x%" PRIx64, frame->address);
    const char *name = frame->function;
    if (strlen(name) > FUNCTION_NAME_LIMIT)
        name = arena_printf(arena, "%.*s...", FUNCTION_NAME_LIMIT, name);
    if (!frame->file || !frame->line)
        return name;
    return arena_printf(arena, "%s (%s:%" PRIu32 ")", name, path_basename(frame->file),
                        frame->line);
}

bool frame_is_library(const struct frame *frame)
{
    static const char *const modules[] = {
        "libc.so",  "libc-2.", "libpthread", "libstdc++",  "libc++",     "libgcc_s",
        "ld-linux", "ld-musl", "[vdso]",     "linux-vdso", "libcoreclr", "System.Private.CoreLib"};
    static const char *const functions[] = {
        "std::",      "__gthread_",        "__gnu_cxx::", "core::",           "alloc::",
        "<std::",     "<core::",           "<alloc::",    "<usize as core::", "panic_abort::",
        "rust_panic", "rust_begin_unwind", "__rust_",     "__rustc::",        "runtime.",
        "sync.",      "internal/"};
    for (size_t i = 0; frame->module && i < COUNT_OF(modules); i++)
        if (string_starts(frame->module, modules[i]))
            return true;
    for (size_t i = 0; frame->function && i < COUNT_OF(functions); i++)
        if (string_starts(frame->function, functions[i]))
            return true;
    return frame->file && string_starts(frame->file, "/usr/include/");
}

size_t first_own_frame(const struct stack *stack, size_t start)
{
    for (size_t i = start; i < stack->count; i++)
        if (!frame_is_library(&stack->frames[i]) && !stack->frames[i].stale)
            return i;
    return start;
}

static size_t own_frame(const struct triaged_thread *thread)
{
    size_t first = thread->reading.first_frame;
    return first_own_frame(&thread->stack, first < thread->stack.count ? first : 0);
}

const char *phrase_place(struct arena *arena, const struct triaged_thread *thread)
{
    if (!thread->stack.count)
        return "";
    return arena_printf(arena, " in %s",
                        phrase_frame(arena, &thread->stack.frames[own_frame(thread)]));
}

const char *phrase_doing(struct arena *arena, const struct triage *triage,
                         const struct triaged_thread *thread)
{
    const char *place = phrase_place(arena, thread);
    if (thread->class == CLASS_IDLE)
        return arena_printf(arena, "is idle (%s)", thread->reading.role);
    if (thread->class == CLASS_CRASHED && thread->reading.top == READING_NO_WAIT)
        return arena_printf(arena, "crashed%s", place);
    if (thread->blocked.wait.kind != WAIT_NONE)
        return arena_printf(arena, "waits%s %s", place,
                            phrase_wait(arena, triage, &thread->blocked));
    if (thread->awaits)
        return arena_printf(arena, "waits%s %s", place, thread->awaits);
    if (thread->class == CLASS_UNKNOWN)
        return *place ? arena_printf(arena, "is%s", place) : "has no stack to show";
    const char *verb = thread->class == CLASS_RUNNING ? "is running" : "waits";
    size_t own = own_frame(thread);
    const char *callee = own ? thread->stack.frames[own - 1].function : NULL;
    if (!callee)
        return arena_printf(arena, "%s%s", verb, place);
    return arena_printf(arena, "%s in %s, called from %s", verb, callee,
                        phrase_frame(arena, &thread->stack.frames[own]));
}
