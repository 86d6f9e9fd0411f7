// A stack listing as a target: threads with ready frames, and no memory.
#include "format/listing/listing.h"
#include "symbols/demangle.h"
#include "target/open.h"

static void listing_destroy(struct target *target)
{
    free(target);
}

static const struct target_ops listing_ops = {.destroy = listing_destroy};

static struct thread convert_thread(const struct listing_thread *thread)
{
    static const enum thread_state states[] = {
        [LISTING_STATE_UNKNOWN] = THREAD_STATE_UNKNOWN,
        [LISTING_RUNNING] = THREAD_RUNNING,
        [LISTING_SLEEPING] = THREAD_SLEEPING,
    };
    return (struct thread){
        .id = thread->id,
        .name = thread->name,
        .label = thread->label,
        .process = thread->process,
        .state = states[thread->state],
        .cpu_ns = thread->cpu_ns,
        .stack = thread->stack,
        .wait = thread->wait,
    };
}

static struct crash convert_crash(const struct listing_crash *crash)
{
    return (struct crash){
        .happened = true,
        .thread = crash->thread,
        .name = crash->name,
        .reason = crash->reason,
        .signal = crash->signal,
        .has_address = crash->has_address,
        .address = crash->address,
    };
}

static struct error *listing_open(struct target_source *source,
                                  const struct target_options *options, struct target **out)
{
    static const enum os systems[] = {
        [LISTING_OS_UNKNOWN] = OS_UNKNOWN,
        [LISTING_LINUX] = OS_LINUX,
        [LISTING_WINDOWS] = OS_WINDOWS,
        [LISTING_MACOS] = OS_MACOS,
    };
    (void)options;
    SCOPED(target_destroy) struct target *target = xcalloc(1, sizeof *target);
    target->ops = &listing_ops;
    DEFER(listing_deinit) struct listing listing = {0};
    listing_parse(source->file.data, source->file.size, demangle, &target->arena, &listing);
    if (!listing.threads.count)
        return NULL;

    target->kind = arena_printf(&target->arena, "%s listing", listing.tool);
    target->pid = listing.pid;
    target->os = systems[listing.os];
    target->cpu = listing.cpu;
    if (listing.crash.name)
        target->crash = convert_crash(&listing.crash);
    vec_reserve(&target->threads, listing.threads.count);
    vec_each (thread, &listing.threads)
        vec_push(&target->threads, convert_thread(thread));
    vec_each (note, &listing.notes)
        target_note(target, "%s", *note);
    *out = TAKE(target);
    return NULL;
}

static const struct target_opener listing_opener = {
    .what = "a stack listing (gdb, pstack, eu-stack, lldb, WinDbg, jstack, dotnet-stack, Go)",
    .rank = OPENER_TEXT,
    .open = listing_open,
};
REGISTER(target_openers, listing_opener);
