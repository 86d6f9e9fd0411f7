// !runaway and !handle: the processor time and the kernel objects that a process has used.
#include <inttypes.h>

#include "cli/prompt/session.h"
#include "target/windows.h"

struct busy_thread {
    uint64_t ms;
    size_t index;
};

static int busiest_first(const void *left, const void *right)
{
    const struct busy_thread *a = left, *b = right;
    return a->ms != b->ms ? COMPARE(b->ms, a->ms) : COMPARE(a->index, b->index);
}

static struct error *run_runaway(struct session *session, const struct prompt_call *call)
{
    const struct target *target = session->evidence->target;
    TRY(session_expect_end(session, call->arguments));
    DEFER(vec_deinit) VEC(struct busy_thread) threads = {0};
    bool has_times = false;
    for (size_t i = 0; i < target->threads.count; i++) {
        vec_push(&threads, {target->threads.items[i].cpu_ns / 1000000, i});
        has_times |= target->threads.items[i].cpu_ns != 0;
    }
    if (!has_times) {
        struct error *err = error_new("this %s has no CPU times", target->kind);
        return target->windows
                   ? error_remedy(err, "take it with MiniDumpWithThreadInfo (procdump -ma)")
                   : err;
    }
    vec_sort(&threads, busiest_first);
    vec_each (busy, &threads) {
        const struct thread *thread = &target->threads.items[busy->index];
        text_print(session->out,
                   "%4zu:%-6" PRIx64 " %4" PRIu64 ":%02" PRIu64 ":%02" PRIu64 ".%03" PRIu64
                   "%s%s\n",
                   busy->index, thread->id, busy->ms / 3600000, busy->ms / 60000 % 60,
                   busy->ms / 1000 % 60, busy->ms % 1000, thread->name ? "  " : "",
                   thread->name ? thread->name : "");
    }
    return NULL;
}

static const struct prompt_command runaway_command = {
    .names = "!runaway",
    .group = PROMPT_THREADS,
    .usage = "!runaway",
    .summary = "list threads by the CPU time that they have used",
    .run = run_runaway,
};
REGISTER(prompt_commands, runaway_command);

static struct error *run_handle(struct session *session, const struct prompt_call *call)
{
    const struct target *target = session->evidence->target;
    TRY(session_expect_end(session, call->arguments));
    if (!target->windows || !target->windows->has_handles)
        return error_remedy(error_new("this %s has no handle data", target->kind),
                            "give a Windows dump taken with MiniDumpWithHandleData (procdump -ma)");
    vec_each (handle, &target->windows->handles) {
        TRY(session_check_interrupt(session));
        text_print(session->out, "%8" PRIx64 "  %s", handle->value, handle->type);
        if (handle->name)
            text_print(session->out, "  %s", handle->name);
        if (handle->thread_id)
            text_print(session->out, "  %s%" PRIx64 ".%" PRIx64,
                       handle->kind == HANDLE_MUTEX ? "held by " : "", handle->process_id,
                       handle->thread_id);
        text_print(session->out, "\n");
    }
    return NULL;
}

static const struct prompt_command handle_command = {
    .names = "!handle",
    .group = PROMPT_THREADS,
    .usage = "!handle",
    .summary = "list a Windows dump's handles, with threads and mutex owners",
    .run = run_handle,
};
REGISTER(prompt_commands, handle_command);
